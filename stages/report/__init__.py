"""The offline HTML report and the experiments' figures."""

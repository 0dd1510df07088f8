"""Every family of networks goes through all the stages, and its export then runs without this package."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from PIL import Image

import brdro_pipe
from brdro_pipe import UserError

SWEEP = {"beta": 0.1, "grid": {"top_fraction": [0.1], "share": [0.5], "decay": [0.01]}}
TRAINING = {"epochs": 1, "lr": 1e-3, "batch_size": 8}
RECIPE = {"precrop": 36, "resize": 35, "image_size": 32}
# Answers each line of its input with the classes and probabilities that an export's README gives.
STRANGER = """
import json, os, sys
sys.modules["brdro_pipe"] = None
for line in sys.stdin:
    folder, call = json.loads(line)
    os.chdir(folder)
    names = {}
    exec(open("README.md", encoding="utf-8").read().split("```python")[1].split("```")[0], names)
    print(json.dumps([names["classes"], eval(call, names).tolist()]), flush=True)
"""


@pytest.fixture(scope="module")
def stranger():
    """One process serves all the tests, since importing its libraries is the slow part."""
    processes = []

    def ask(folder, call):
        if not processes or processes[-1].poll() is not None:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            processes.append(subprocess.Popen([sys.executable, "-c", STRANGER], **pipes))
        print(json.dumps([str(folder), call]), file=processes[-1].stdin, flush=True)
        answer = processes[-1].stdout.readline()
        assert answer or processes[-1].wait() == 0
        return json.loads(answer)

    yield ask
    for process in processes:
        process.communicate()


@pytest.fixture
def agrees(tmp_path, stranger):
    """Runs the stages, and holds the first result's export to `predict`. `call` makes the README's call."""

    def check(options, call, inputs=None):
        work, out = tmp_path / "work", tmp_path / "out"
        if options:
            results = brdro_pipe.run(workdir=work, workers=0, **TRAINING | SWEEP | options)["results"]
            model = max(results[:-1], key=lambda result: "history" in result)["id"]
        chosen = {"workdir": work, "model": model if options else None}
        brdro_pipe.predict(inputs or options["data"], tmp_path / "p.csv", workers=0, **chosen)
        brdro_pipe.export(out, **chosen)
        table = pd.read_csv(tmp_path / "p.csv")
        classes, chances = stranger(out, call(table["id"]))
        expected = table[[f"p_{name}" for name in classes]]
        assert np.ptp(expected, axis=0).max() > 2e-3
        np.testing.assert_allclose(chances, expected, atol=1e-4)
        return out, table

    return check


def on_images(photos):
    return lambda ids: f"probabilities({[str(photos['data'] / id.lstrip(chr(39))) for id in ids]})"


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("timm-cnn", {}),
        ("timm-pooled", {"epochs": 0}),
        ("timm-grey", RECIPE),
        ("timm-convnext", {"epochs": 0, "image_size": 33, "resize": 37}),
        ("timm-vit", {}),
        ("timm-vit", {"epochs": 0, "image_size": 48}),
        ("timm-distilled", {"epochs": 0}),
        ("vit", {}),
        ("resnet", {}),
        ("resnet", {"epochs": 0, **RECIPE}),
        ("cnn", RECIPE),
    ],
)
def test_images(agrees, backbone, photos, name, options):
    agrees(photos | {"backbone": name if name == "cnn" else backbone(name)} | options, on_images(photos))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bert", {"text": "title,text"}),
        ("bert", {"epochs": 0}),
        ("distilbert", {"max_tokens": 10}),
        ("gpt2", {}),
        ("gpt2", {"epochs": 0}),
        ("llama", {}),
    ],
)
def test_texts(agrees, backbone, reviews, name, options):
    options = reviews | {"backbone": backbone(name)} | options
    table = pd.read_csv(reviews["data"], keep_default_na=False)
    columns = [table[column].tolist() for column in options["text"].split(",")]
    out, predicted = agrees(options, lambda _: f"probabilities(*{columns})")
    assert (out / "head.safetensors").exists() == (name == "llama" or "epochs" in options)
    if name in ("distilbert", "gpt2") and "epochs" not in options:
        answers = transformers.pipeline("text-classification", str(out))(
            columns[0][1:], truncation=True, batch_size=8
        )
        assert [answer["label"] for answer in answers] == predicted["prediction"][1:].tolist()
        np.testing.assert_allclose(
            [a["score"] for a in answers], predicted.filter(like="p_").max(axis=1)[1:], atol=1e-4
        )


def test_the_image_pipeline_follows_our_geometry(agrees, backbone, photos):
    options = {"backbone": backbone("resnet"), "epochs": 0, "image_size": 20, "resize": 24}
    out, table = agrees(photos | options, on_images(photos))
    paths = [str(photos["data"] / id.lstrip("'")) for id in table["id"]]
    answers = transformers.pipeline("image-classification", str(out))(paths)
    assert [answer[0]["label"] for answer in answers] == table["prediction"].str.lstrip("'").tolist()


@pytest.mark.parametrize("epochs", [0, 2])
def test_tables(agrees, tmp_path, epochs):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"size": random.normal(size=90), "kind```": random.choice(["NA", "", "Oak"], 90)})
    frame["label"] = np.where(frame["size"] + (frame["kind```"] == "Oak") > 0, "01", "```")
    frame.loc[::7, "size"] = np.nan
    frame.to_csv(tmp_path / "old.csv", index=False)
    frame.loc[1:3, ["size", "kind```"]] = [[1e9, "unseen"], [0, " OAK."], [np.nan, "na"]]
    frame.to_csv(new := tmp_path / "new.csv", index=False)
    call = f"probabilities(pd.read_csv({str(new)!r}, dtype=str, keep_default_na=False))"
    agrees({"data": tmp_path / "old.csv", "label": "label", "epochs": epochs}, lambda _: call, new)


def test_imported_features(agrees, tmp_path):
    features = np.random.default_rng(0).normal(size=(90, 4)).astype(np.float32)
    np.savez(file := tmp_path / "f.npz", features=features, labels=features[:, :3].argmax(1))
    brdro_pipe.import_features(file, workdir=tmp_path / "work")
    brdro_pipe.adversary(workdir=tmp_path / "work", **SWEEP)
    agrees(None, lambda _: f"probabilities(np.load({str(file)!r})['features'])", file)


@pytest.mark.parametrize("outputs", [1, 5])
def test_a_users_own_module(stranger, tmp_path, outputs):
    code = (
        f"torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, {outputs}, False))"
    )
    model, inputs = eval(code), torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    rows = torch.utils.data.TensorDataset(inputs, inputs[:, 0] > 0)
    learner = brdro_pipe.Learner(model, "2", rows, class_names=["no", "yes"])
    brdro_pipe.extract(learner=learner, workdir=tmp_path / "work", **TRAINING)
    brdro_pipe.export(tmp_path / "out", workdir=tmp_path / "work")
    classes, chances = stranger(
        tmp_path / "out", f"probabilities(repair({code}), torch.tensor({inputs.tolist()}))"
    )
    logits = torch.tensor(brdro_pipe.load_snapshot(workdir=tmp_path / "work").logits)
    assert classes == ["no", "yes"]
    np.testing.assert_allclose(chances, logits.softmax(1), atol=1e-5)


def plain_logits(work, options):
    brdro_pipe.extract(workdir=work, epochs=0, precision="fp32", workers=0, **options)
    snapshot = brdro_pipe.load_snapshot(workdir=work)
    return pd.DataFrame(snapshot.logits, snapshot.rows.ids.tolist(), snapshot.rows.class_names)


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("bert", ["good", "dull", "bad"], ["good", "dull", "bad"]),
        ("distilbert", ["DULL", "GOOD", "BAD"], ["dull", "good", "bad"]),
        ("gpt2", ["LABEL_0", "LABEL_1", "LABEL_2"], ["bad", "dull", "good"]),
    ],
)
def test_a_fine_tuned_text_model_is_the_plain_one(backbone, reviews, tmp_path, name, theirs, ours):
    folder = backbone(name, theirs)
    logits = plain_logits(tmp_path / "work", reviews | {"backbone": folder})
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    for row, text in pd.read_csv(reviews["data"])["text"][1:4].items():
        expected = model(**tokenizer(text, return_tensors="pt")).logits[0].detach()
        np.testing.assert_allclose(logits[ours].iloc[row], expected, atol=1e-4)


@pytest.mark.parametrize("name", ["timm-pooled", "timm-vit", "timm-convnext", "vit", "resnet"])
def test_a_fine_tuned_image_model_is_the_plain_one(backbone, photos, tmp_path, name):
    classes, path = ["green", "=red", "blue"], "green/01.png"
    folder, image = backbone(name, classes), Image.open(photos["data"] / path)
    if name.startswith("timm"):
        model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        expected = model(
            timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)[None]
        )
    else:
        batch = transformers.AutoImageProcessor.from_pretrained(folder)(image, return_tensors="pt")
        expected = transformers.AutoModelForImageClassification.from_pretrained(folder)(**batch).logits
    logits = plain_logits(tmp_path / "work", photos | {"backbone": folder})
    np.testing.assert_allclose(logits.loc[path, classes], expected[0].detach(), atol=1e-4)


def test_backbones_that_cannot_serve_are_refused(backbone, photos, reviews, tmp_path):
    bert, vit, cnn = backbone("bert"), backbone("vit"), backbone("timm-cnn")
    for path in [*bert.glob("tokenizer*"), *bert.glob("vocab*")]:
        path.unlink()
    for options, message in [
        (reviews | {"backbone": bert}, "has no tokenizer"),
        (reviews | {"backbone": cnn}, "cannot read texts"),
        (reviews | {"backbone": vit}, "cannot read texts"),
        (photos | {"backbone": bert}, "cannot read images"),
        (photos | {"backbone": vit, "image_size": 24}, "doesn't match"),
        (photos | {"backbone": tmp_path / "nothing"}, "not a folder with a config.json"),
    ]:
        with pytest.raises(UserError, match=message):
            brdro_pipe.extract(workdir=tmp_path / "work", epochs=0, **options)

"""Tables, images, sentences and stored data, as people save them."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from toolkit import REPO

from archdiff.harness.checking.expected import read_expected, shared_out
from archdiff.harness.errors import UsageError
from archdiff.harness.execution.messages import Outputs
from archdiff.harness.models import limits
from archdiff.harness.models.account import Account
from archdiff.harness.models.collect import find, read_given
from archdiff.harness.models.inputs import given_sets
from archdiff.harness.models.spec import InputSpec
from archdiff.harness.models.tolerance import Bar

ANSWERS = REPO / "tests/data/answers"
FLOAT, INT, TEXT = np.dtype("float32"), np.dtype("int64"), np.dtype(object)
PAIRS = [InputSpec("x", FLOAT, (None, 2))]
ROWS = [[1.5, -2], [0.25, 4000]]


def fed(specs, path, *columns, more=()):
    account = Account()
    sets = given_sets(specs, [*map(str, (path, *more))], columns, path.parent, account)
    return [{name: data.tolist() for name, data in each.items()} for each in sets], " ".join(account.notes)


def table(tmp_path, text, encoding="utf-8"):
    (tmp_path / "rows.csv").write_bytes(text.encode(encoding))
    return tmp_path / "rows.csv"


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1.5,-2\n0.25,4000\n",
        "1.5,-2\n0.25,4e3",
        "\ufeffsep=;\r\na;b\r\n1,5;-2\r\n0,25;4000\r\n",
        'Export of May,\n\n"a", "b"\n 1.5, -2\n,\n0.25,"4000"\n\n',
        "a\tb\t\n1.5\t\N{MINUS SIGN}2\t\n.25\t+4000\t\n",
        ",a,b\n0,1.5,-2\n1,0.25,4000\n",
        "0,1\n1.5,-2\n0.25,4000\n",
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert fed(PAIRS, table(tmp_path, text))[0] == [{"x": ROWS}]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a,b,label\n1,2,0\n", "takes 2 columns, not 3.*--columns.*a,b,label"),
        ("a;b\n1,500;2\n", "line 2, column a: '1,500' may have a decimal comma"),
        ("a;b\n1,5;2.000\n", "line 2, column a"),
        ("a,b\n1,2\n\n3,$4\n", "line 4, column b"),
        ("a,b\n1,2\n3\n5,6\n", "line 3: It has 1 cells"),
        ("a,b\n1,1e60\n", "is no float32"),
        ("a,b\n", "no rows"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, said):
    with pytest.raises(UsageError, match=said):
        fed(PAIRS, table(tmp_path, text))


def test_columns_by_option_and_by_name(tmp_path):
    path = table(tmp_path, "Label,B,a,city\n9007199254740993,-2,1.5,Köln\n1,4000,,Oslo\n", "utf-16")
    (sets,), notes = fed(PAIRS, path, "A", "2")
    np.testing.assert_array_equal(sets["x"], [[1.5, -2], [np.nan, 4000]])
    assert "1 empty cell" in notes and "not used: Label, city" in notes
    named = [InputSpec("city", TEXT, (None, 1)), InputSpec("label", INT, (None,))]
    assert fed(named, path)[0] == [{"city": [["Köln"], ["Oslo"]], "label": [9007199254740993, 1]}]
    with pytest.raises(UsageError, match=r"'1\.5' is no int64"):
        fed([InputSpec("a", INT, (None, 1))], path)


def test_parquet(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(arrow.table({"a": [1.5, 0.25], "b": [-2, 4000], "both": ROWS}), tmp_path / "t.parquet")
    for columns in (["a", "b"], ["both"]):
        assert fed([InputSpec("x", FLOAT, (1, 2))], tmp_path / "t.parquet", *columns)[0] == [{"x": [r]} for r in ROWS]


def test_images(tmp_path):
    images = pytest.importorskip("PIL.Image")
    (folder := tmp_path / "photos").mkdir()
    images.new("RGBA", (9, 5), (255, 0, 51, 255)).save(folder / "2.PNG")
    images.new("L", (3, 3), 255).save(folder / "10.bmp")
    (folder / "labels.csv").write_text("2,cat")
    first = [InputSpec("x", FLOAT, (1, 3, 1, 2))]
    sets, notes = fed(first, folder)
    np.testing.assert_allclose(
        [each["x"][0] for each in sets], [[[[1, 1]], [[0, 0]], [[0.2, 0.2]]], np.ones((3, 1, 2))]
    )
    assert "resized to 2x1" in notes and "labels.csv" in notes
    assert fed([InputSpec("x", np.dtype("uint8"), (None, 2, 2, 3))], folder)[0][0]["x"][0][0][0] == [255, 0, 51]
    (tmp_path / "preprocessor_config.json").write_text('{"image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.25, 1]}')
    np.testing.assert_allclose(np.array(fed(first, folder)[0][0]["x"])[0, :, 0, 0], [1, -2, -0.3], rtol=1e-6)
    (folder / "3.jpg").write_bytes(b"no image")
    with pytest.raises(UsageError, match=r"3\.jpg is truncated"):
        fed(first, folder)


def test_sentences(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "big": 1, "end": 2}, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    (lines := tmp_path / "lines.txt").write_text("big end first\n\nend\n")
    free, fixed = ([InputSpec(n, INT, (1, length)) for n in ("input_ids", "attention_mask")] for length in ("n", 2))
    with pytest.raises(UsageError, match=r"tokenizer\.json beside it"):
        fed(free, lines)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert [each["input_ids"] for each in fed(free, lines)[0]] == [[[1, 2, 0]], [[2]]]
    assert [each["attention_mask"] for each in fed(fixed, lines)[0]] == [[[1, 1]], [[1, 0]]]
    assert fed(free, table(tmp_path, "id,text\n1,big end\n"), "text")[0][0]["input_ids"] == [[1, 2]]


def test_expected_rows_follow_the_batches(tmp_path):
    """Three rows ran as two batches of two, and the second was filled up with the first row."""
    account, runs = Account(rows=3), [Outputs([np.zeros(2, INT), np.zeros((2, 2), FLOAT)])] * 2
    series = read_expected([str(table(tmp_path, "p0,p1\n.1,.9\n.2,.8\n.5,.5\n"))], ["label", "scores"], account)
    values, taken = shared_out(series, ["label", "scores"], runs, account)
    np.testing.assert_allclose(values[1][1], [[0.5, 0.5], [0.1, 0.9]])
    assert taken == ["scores"]


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("test_data_set_0", "Output0.NPY"),
        ("Test_Dataset_0", "expected.npy"),
        ("test_data_set0", "y.npy"),
        (".", "output_0.npy"),
    ],
)
def test_stored_outputs_under_a_near_name(tmp_path, folder, name):
    source, case = ANSWERS / "outputs_named_otherwise", tmp_path / "case"
    (case / folder).mkdir(parents=True)
    shutil.copy(source / "model.onnx", case)
    shutil.copy(source / "test_data_set_0/input_0.pb", case / folder)
    shutil.copy(source / "test_data_set_0/output_0.npy", case / folder / name)
    (data,) = read_given(*find([case])).data
    np.testing.assert_array_equal(data.expected[0], np.load(case / folder / name))
    assert "Not used" in " ".join(read_given(*find([case / "model.onnx"])).account.notes)


def test_stored_files_and_keys_that_are_unclear(tmp_path):
    case = shutil.copytree(ANSWERS / "tolerance_in_capitals", tmp_path / "case")
    assert read_given(*find([case])).model.tolerance.bar == Bar(1e-6, 0)
    (case / "data.json").write_text(json.dumps({"model_name": "m", "rel_tol": 1}))
    with pytest.raises(UsageError, match="Did you mean 'rtol'"):
        read_given(*find([case]))
    (case / "data.json").unlink()
    np.save(case / "test_data_set_0/from_torch.npy", 1)
    with pytest.raises(UsageError, match="from_torch"):
        read_given(*find([case]))


def test_data_beside_a_saved_model_is_its_own():
    (found,) = find([ANSWERS / "savedmodel_trained_on_gpu"])
    assert [each.name for each in read_given(found).folders] == ["test_data_set_0"]
    assert len(find([ANSWERS / "savedmodel_assets_extra"])) == 1


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("m.pt2", b"PK", "torch.onnx.export"),
        ("m.gguf", b"GGUF", "optimum-cli"),
        ("m.safetensors", b"", "weights and no graph"),
        ("m.json", b'{"learner": {', "convert_xgboost"),
        ("m.model", b"{L\0\0\0\0\0\0\0\x07learner", "convert_xgboost"),
    ],
)
def test_a_foreign_model_is_named(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    for path in (tmp_path / name, tmp_path):
        with pytest.raises(UsageError, match=said):
            read_given(*find([path]))


def test_an_archive_has_a_limit_as_a_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "INPUT_BYTES", 10_000)
    monkeypatch.setattr(limits, "MODEL_BYTES", 10_000)
    np.savez_compressed(tmp_path / "in.npz", *[np.zeros(500)] * 4)
    with zipfile.ZipFile(tmp_path / "m.keras", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("config.json", " " * 20_000)
    for reading in (lambda: fed(PAIRS, tmp_path / "in.npz"), lambda: read_given(*find([tmp_path / "m.keras"]))):
        with pytest.raises(UsageError, match=r"Unpacked.*limit"):
            reading()


def test_an_unreadable_folder_stops_no_other(tmp_path, monkeypatch):
    for name in ("closed", "listed", "open"):
        shutil.copytree(ANSWERS / "csv_inputs", tmp_path / name)
    for name, mode in (("closed", 0), ("listed", 0o444), (".", 0o755)):
        (tmp_path / name).chmod(mode)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    monkeypatch.setattr(Path, "resolve", Path.absolute)  # another user cannot enter pytest's folder above
    try:
        os.seteuid(user or 65534)
        found = {each.name: each.problem for each in find([Path("closed"), Path("listed"), Path("open")])}
    finally:
        os.seteuid(user)
        for name in ("closed", "listed"):
            (tmp_path / name).chmod(0o755)
    assert found.pop("open") == "" and len(found) == 2 and all("Permission denied" in each for each in found.values())

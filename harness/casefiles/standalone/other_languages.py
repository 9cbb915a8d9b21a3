"""The script in Java or JavaScript, for a runtime whose users write that."""

from __future__ import annotations

import base64
import gzip
import json
import math
import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from archdiff.harness.casefiles.standalone.judging import JAVA_TYPES
from archdiff.harness.casefiles.standalone.literals import TooLarge
from archdiff.harness.compare import wrong_elements
from archdiff.harness.execution.guests import adapter_on
from archdiff.harness.execution.trial import Trial
from archdiff.harness.runtimes.dl4j import Dl4jLibrary
from archdiff.harness.runtimes.onnxruntime_web import session_options

MAX_BYTES, MAX_ELEMENTS = 1 << 18, 4096
JAVA = """// Repro.java: run `java -cp 'jars/*' Repro.java`, with the jars of DL4J {version} and nd4j-native-platform.
import java.io.*;
import java.nio.file.*;
import java.util.*;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import {api};

public class Repro {{
  public static void main(String[] arguments) throws Exception {{
    Path model = Files.createTempDirectory("repro").resolve("model");
    byte[] packed = Base64.getDecoder().decode({model});
    Files.copy(new java.util.zip.GZIPInputStream(new ByteArrayInputStream(packed)), model);
    Map<String, INDArray> inputs = new LinkedHashMap<>();
{body}
  }}
}}
"""
JAVASCRIPT = """// repro.mjs: run `npm install onnxruntime-web@{version} && node repro.mjs`.
import assert from "node:assert";
import {{ gunzipSync }} from "node:zlib";
import ort from "onnxruntime-web";

const unpacked = (text) => new Uint8Array(gunzipSync(Buffer.from(text, "base64")));
ort.env.wasm.numThreads = {threads};
{body}
"""
LAUNCHERS = {
    "Repro.java": """\
# Runs Repro.java, which finds DL4J's jars through CLASSPATH.
import os
from pathlib import Path

os.execvp("java", ["java", Path(__file__).with_name("Repro.java")])
""",
    "repro.mjs": """\
# Runs repro.mjs. First run `npm install onnxruntime-web` in the working folder.
import os
from pathlib import Path

os.dup2(os.open(Path(__file__).with_name("repro.mjs"), os.O_RDONLY), 0)
os.execvp("node", ["node", "--input-type=module"])
""",
}
"""The repro.py beside each."""
IMPORTERS = "org.nd4j.samediff.frameworkimport"
JAVA_APIS = {
    "keras": "org.deeplearning4j.nn.modelimport.keras.KerasModelImport",
    "Tensorflow": f"{IMPORTERS}.tensorflow.importer.TensorflowFrameworkImporter",
    "Onnx": f"{IMPORTERS}.onnx.importer.OnnxFrameworkImporter",
    "graphrunner": "org.nd4j.tensorflow.conversion.graphrunner.GraphRunner",
}


@dataclass(frozen=True)
class Claim:
    """One thing that every right result has and the trial's lacks."""

    output: int
    aspect: str
    """shape, dtype or values."""
    expected: str | float
    element: int = 0
    error: float = 0.0


def program_for(trial: Trial) -> tuple[str, str]:
    """Its file's name and its text, for one call with plain tensors. Raises TooLarge."""
    adapter, claim = adapter_on(*trial.ran_in), _claim(trial)
    if issubclass(adapter, Dl4jLibrary):
        return "Repro.java", _java(trial, adapter.importer_of(trial.request.format), claim)
    return "repro.mjs", _javascript(trial, claim)


def _claim(trial: Trial) -> Claim | None:
    if trial.comparison is None:
        return None
    index, aspect, outputs = trial.comparison.output, trial.comparison.symptom, trial.outcome.outputs
    if len(trial.artifact.readings) > 1 or aspect in ("", "count"):  # a mended runtime may follow the other reading
        raise TooLarge
    expected, actual = trial.artifact.expected[index], outputs[index]
    if aspect == "shape":
        return Claim(index, aspect, str(list(expected.shape)).replace(" ", ""))
    if aspect == "dtype":
        return Claim(index, aspect, expected.dtype.name)
    if actual.dtype.kind not in "fiub":
        raise TooLarge
    at = int(wrong_elements(expected, actual).argmax())
    error = 0.0 if expected.error is None else float(np.broadcast_to(expected.error, expected.shape).flat[at])
    return Claim(index, aspect, float(expected.value.flat[at]), at, error)


def _base64(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise TooLarge
    return f'"{base64.b64encode(gzip.compress(data, mtime=0)).decode()}"'


def _listed(words: Iterable[str], indent: int) -> str:
    """A long list stays on one line, which a reader can pass over."""
    text, margin = ", ".join(words), " " * indent
    is_wrapped = 50 <= len(text) < 600
    return "\n" + textwrap.fill(text, 116, initial_indent=margin, subsequent_indent=margin) if is_wrapped else text


def _number(value: float | np.generic, owner: str, suffix: str = "") -> str:
    """Java's Float and Double, and JavaScript's Number, have the same names for the special values."""
    if math.isfinite(value):  # type: ignore[arg-type]
        return f"{value!s}{suffix}"
    return f"{owner}." + {"inf": "POSITIVE_INFINITY", "-inf": "NEGATIVE_INFINITY"}.get(str(value), "NaN")


def _holds(claim: Claim, owner: str) -> str:
    """The same expression in both languages."""
    expected = float(claim.expected)
    if math.isnan(expected):
        return "actual != actual"
    if math.isinf(expected) or not claim.error:
        return f"actual == {_number(expected, owner)}"
    return f"Math.abs(actual - {expected}) <= {claim.error}"


def _java_type(name: object) -> str:
    return JAVA_TYPES.get(str(name), str(name).upper())


def _java_array(data: np.ndarray) -> str:
    if data.dtype.kind not in "fiub" or data.size > MAX_ELEMENTS:
        raise TooLarge
    kind, shape = f"DataType.{_java_type(data.dtype)}", f"new long[] {{{', '.join(map(str, data.shape))}}}"
    if not data.size:
        return f"Nd4j.create({kind}, {shape})"
    if data.dtype == np.float32:
        return f"Nd4j.createFromArray({_listed((_number(x, 'Float', 'f') for x in data.flat), 4)}).reshape({shape})"
    words = (_number(float(x), "Double") if data.dtype.kind == "f" else f"{x.astype(np.int64)}L" for x in data.flat)
    return f"Nd4j.createFromArray({_listed(words, 4)}).castTo({kind}).reshape({shape})"


def _java(trial: Trial, importer: str, claim: Claim | None) -> str:
    artifact, index = trial.artifact, claim.output if claim else 0
    lines = [f"inputs.put({json.dumps(name)}, {_java_array(data)});" for name, data in artifact.inputs.items()]
    names = f"List<String> outputs = List.of({', '.join(map(json.dumps, artifact.outputs))});"
    if importer == "keras":
        lines.append("var graph = KerasModelImport.importKerasModelAndWeights(model.toString(), false);")
        lines.append(f"INDArray output = graph.output(inputs.values().toArray(new INDArray[0]))[{index}];")
    elif importer == "graphrunner":
        lines += [names, "var runner = GraphRunner.builder().graphBytes(Files.readAllBytes(model))"]
        lines.append("    .inputNames(List.copyOf(inputs.keySet())).outputNames(outputs).build();")
        lines.append(f"INDArray output = runner.run(inputs).get(outputs.get({index}));")
    else:
        are_samples = all(x.size and x.ndim for x in artifact.inputs.values())
        samples = "inputs, false" if are_samples else f"Map.of(), {json.dumps(importer == 'Onnx')}"
        lines += [names, f"var graph = new {importer}FrameworkImporter().runImport(model.toString(), {samples});"]
        lines.append(f"INDArray output = graph.output(inputs, outputs).get(outputs.get({index}));")
    if claim is None:
        lines.append("System.out.println(output);")
    else:
        if claim.aspect == "values":
            actual, holds = f"output.dup('c').data().getDouble({claim.element})", _holds(claim, "Double")
        elif claim.aspect == "shape":
            actual, holds = 'Arrays.toString(output.shape()).replace(" ", "")', f'actual.equals("{claim.expected}")'
        else:
            actual, holds = "output.dataType()", f"actual == DataType.{_java_type(claim.expected)}"
        lines += [f"var actual = {actual};", f"if (!({holds})) {{", f"  throw new AssertionError({_says(claim)});", "}"]
    model, body = _base64(next(iter(trial.request.files.values()))), textwrap.indent("\n".join(lines), " " * 4)
    return JAVA.format(version=re.sub(r"[^\w.-]", "", trial.version), api=JAVA_APIS[importer], model=model, body=body)


def _says(claim: Claim) -> str:
    subject = f"element {claim.element}" if claim.aspect == "values" else f"the {claim.aspect}"
    return f'"{subject} should be {claim.expected}, and is " + actual'


def _javascript_tensor(data: np.ndarray) -> str:
    if data.dtype.kind not in "fiubO" or data.size > MAX_ELEMENTS or data.dtype.isbuiltin == 2:
        raise TooLarge
    if data.dtype == np.float16:  # JavaScript has them as bits
        return (
            f'new ort.Tensor("float16", Uint16Array.of({_listed(map(str, data.view("u2").flat), 4)}), {[*data.shape]})'
        )
    if data.dtype.hasobject:
        return f'new ort.Tensor("string", {json.dumps(data.ravel().tolist())}, {[*data.shape]})'
    suffix = "n" if data.dtype.name.endswith("int64") else ""
    words = (_number(x if data.dtype.kind == "f" else int(x), "Number", suffix) for x in data.flat)
    return f'new ort.Tensor("{data.dtype.name}", [{_listed(words, 4)}], {[*data.shape]})'


def _javascript(trial: Trial, claim: Claim | None) -> str:
    request, artifact = trial.request, trial.artifact
    (_, model), *external = request.files.items()
    lines = [f"const model = unpacked({_base64(model)});"]
    lines.append(f"const options = {json.dumps(session_options(request.optimize, request.options))};")
    if external:
        files = (f"{{ path: {json.dumps(name)}, data: unpacked({_base64(data)}) }}" for name, data in external)
        lines.append(f"options.externalData = [{', '.join(files)}];")
    lines += [
        "const session = await ort.InferenceSession.create(model, options);",
        "const outputs = await session.run({",
    ]
    lines += [f"  {json.dumps(name)}: {_javascript_tensor(data)}," for name, data in artifact.inputs.items()]
    lines.append("});")
    if claim is None:
        lines.append("console.log(outputs);")
    else:
        output = f"outputs[{json.dumps(artifact.outputs[claim.output])}]"
        if claim.aspect == "values":
            actual, holds = f"Number({output}.data[{claim.element}])", _holds(claim, "Number")
        else:
            actual = f"JSON.stringify({output}.dims)" if claim.aspect == "shape" else f"{output}.type"
            holds = f'actual === "{claim.expected}"'
        lines += [f"const actual = {actual};", f"assert({holds}, {_says(claim)});"]
    version = re.sub(r"[^\w.-]", "", trial.version)
    return JAVASCRIPT.format(version=version, threads=request.options.get("threads", 1), body="\n".join(lines))

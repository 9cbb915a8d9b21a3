"""TensorFlow as a runtime, and its own converters and savers."""

from __future__ import annotations

import importlib.util
import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from archdiff.harness.guest.adapter import Converter, Declined, Job, Miss, Needs, Runtime, Tool, Unsupported

_LACKS = re.compile(r"No OpKernel was registered|Op type not registered|No registered '\w+' OpKernel")
_FUSED = re.compile(r"Fused conv|\b_(Mkl\w*)?Fused")
_CONVERTER_LACKS = re.compile(
    r"neither a custom op nor a flex op|not supported by the native TFLite runtime|marked illegal.*tf_type\.string"
)
_WRONG_TYPE = re.compile(r"error: (.*)'tfl\.(\w+)' op (?:operand|result) #\d+ must be .*tensor of")
_REACHES_OUTSIDE = re.compile(
    r"PyFunc|^(Read|Write)File$|^MatchingFiles|^Save|^MergeV2Checkpoints$|Dataset|Reader|Writer|Rpc"
    r"|^Debug(?!Gradient)|^ImmutableConst$|^PrintV2$|^LoadAndRemapMatrix$|^GenerateVocabRemapping$"
)
"""Ops that call Python, or touch files or the network."""
_READS_A_FILE = re.compile(r"^Restore|^InitializeTableFromTextFile")
"""A SavedModel's loader needs these for its own variables and assets."""
_LEADS_OUTSIDE = re.compile(r"^/|://|(^|/)\.\.(/|$)")
_LAYERS_WITH_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper", "TensorFlowOpLayer")
_PURE_FUNCTION = re.compile(
    r"(compat\.v[12]\.)?((math|nn|linalg|image|signal|strings|dtypes|random|__operators__)\.\w+"
    r"|(?!py_|numpy_func|load_|[Pp]rint|import_)\w+)"
)
"""What a Keras 2 file may name as a TFOpLambda layer's function."""
_INITIALIZER = "__saved_model_init_op"


class _TensorFlowTool(Tool):
    modules = ("tensorflow", "h5py")
    extra = "tensorflow"

    @classmethod
    def needs(cls, arch: str) -> Needs:
        if arch in ("x86_64", "aarch64"):
            return Needs(wheels=("tensorflow", "tf_keras", "h5py", "numpy<2.6"))  # 2.22 cannot be imported with 2.6
        return Needs(missing=f"neither TensorFlow nor Debian publishes a build for {arch}; tflite runs there")

    def start(self) -> str:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
        os.environ.update(CUDA_VISIBLE_DEVICES="-1", KERAS_BACKEND="tensorflow")
        os.environ.update(TF_NUM_INTEROP_THREADS="1", OMP_NUM_THREADS="1")
        import tensorflow as tf

        tf.get_logger().setLevel("ERROR")
        self.tf = tf
        return str(tf.__version__)

    def _session(self, optimize: bool, threads: int = 1) -> Any:
        v1 = self.tf.compat.v1
        config = v1.ConfigProto(intra_op_parallelism_threads=threads, inter_op_parallelism_threads=1)
        config.allow_soft_placement = True  # as in TensorFlow 2: a model that was trained on a GPU may name it
        # Grappler skips graphs with fewer than four nodes unless it is told otherwise.
        config.graph_options.rewrite_options.min_graph_nodes = -1
        if not optimize:
            config.graph_options.rewrite_options.disable_meta_optimizer = True
            config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        return v1.Session(graph=self.tf.Graph(), config=config)

    def _frozen_graph(self, job: Job) -> Any:
        graph = self.tf.compat.v1.GraphDef.FromString(job.data)
        if not graph.node:
            raise ValueError("the file holds no nodes, so it is no frozen GraphDef")
        _refuse_outside_ops(graph, job.outputs or [node.name for node in graph.node])
        return graph

    @contextmanager
    def _honest_gaps(self) -> Iterator[None]:
        try:
            yield
        except self.tf.errors.OpError as error:
            lacks = isinstance(error, self.tf.errors.UnimplementedError) or _LACKS.search(error.message)
            # A fused op is not in the model: Grappler put it there, in place of ops that work.
            if lacks and not _FUSED.search(error.message):
                raise Unsupported(error.message) from error
            raise


@dataclass(frozen=True)
class _Loaded:
    inputs: list[dict[str, Any]]
    outputs: list[str]
    call: Callable[[Mapping[str, np.ndarray], Sequence[str]], Sequence[Any]]
    source: Any = None
    """For a converter: a Keras model's function of a list of tensors."""
    signature: str = ""


class TensorFlow(_TensorFlowTool, Runtime):
    name = "tensorflow"
    formats = ("graphdef", "savedmodel", "keras-h5", "keras")
    has_optimizer = reusable = True
    axes = fixed_at_first_load = ("threads",)

    @classmethod
    def code_for(cls, format: str, optimize: bool, options: Mapping[str, Any]) -> str:
        if "threads" in options:
            return f"tf.config.threading.set_intra_op_parallelism_threads({options['threads']})"
        if format.startswith("keras"):
            return "outputs = model(inputs)  # eagerly, outside tf.function and predict"
        return (
            "config = tf.compat.v1.ConfigProto()\n"
            "config.graph_options.rewrite_options.disable_meta_optimizer = True\n"
            "config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0\n"
            "session = tf.compat.v1.Session(config=config)"
        )

    @classmethod
    def usage(cls, job: Job) -> str:
        path = next(iter(job.files))
        if job.format.startswith("keras"):
            library = "tf_keras" if re.search(rb'"batch_input_shape"', job.data) else "keras"
            call = "tf.function(model)" if job.optimize else "model"
            return (
                f"import {library}\n\nmodel = {library}.models.load_model({path!a}, compile=False)\n"
                "tensors = [tf.constant(data) for data in inputs.values()]\n"
                f"outputs = tf.nest.flatten({call}(tensors{'[0]' * (len(job.inputs) == 1)}))"
            )
        lines = cls.code_for(job.format, False, {}).splitlines()[:-1]
        lines[1:] = ["config.graph_options.rewrite_options.min_graph_nodes = -1"] if job.optimize else lines[1:]
        lines.append("config.allow_soft_placement = True")
        lines.append(f"config.intra_op_parallelism_threads = {job.threads}")
        lines.append("with tf.compat.v1.Session(graph=tf.Graph(), config=config) as session:")
        if job.format == "graphdef":
            feeds = ", ".join(f"{_tensor_name(name)!a}: inputs[{name!a}]" for name in job.inputs)
            lines.append(f"    graph = tf.compat.v1.GraphDef.FromString(Path({path!a}).read_bytes())")
            lines.append('    tf.import_graph_def(graph, name="")')
            lines.append(f"    outputs = session.run({list(map(_tensor_name, job.outputs))!a}, {{{feeds}}})")
        else:
            lines += [
                '    saved = tf.compat.v1.saved_model.load(session, ["serve"], ".")',
                '    signature = saved.signature_def["serving_default"]',
                "    feeds = {signature.inputs[name].name: data for name, data in inputs.items()}",
                f"    outputs = session.run([signature.outputs[name].name for name in {list(job.outputs)!a}], feeds)",
            ]
        return "\n".join(lines)

    def load(self, job: Job) -> _Loaded:
        with suppress(RuntimeError):  # it is set already
            self.tf.config.threading.set_intra_op_parallelism_threads(job.threads)
        loaders = {"graphdef": self._load_frozen, "savedmodel": self._load_saved_model}
        with self._honest_gaps():
            return loaders.get(job.format, self._load_keras)(job)

    def run(self, loaded: _Loaded, job: Job) -> Sequence[np.ndarray]:
        with self._honest_gaps():
            return [np.asarray(output) for output in loaded.call(job.inputs, job.outputs or loaded.outputs)]

    def describe(self, job: Job) -> dict[str, Any]:
        """The model's inputs and outputs, by the names that `run` takes."""
        loaded = self.load(job)
        return {"inputs": loaded.inputs, "outputs": loaded.outputs}

    def _load_frozen(self, job: Job) -> _Loaded:
        definition, session = self._frozen_graph(job), self._session(job.optimize, job.threads)
        with session.graph.as_default():
            self.tf.graph_util.import_graph_def(definition, name="")
        ops = session.graph.get_operations()
        read = {op for op in ops if any(output.consumers() for output in op.outputs)}
        read.update(control for op in ops for control in op.control_inputs)
        inputs = {op.name: op.outputs[0].name for op in ops if op.type == "Placeholder" and op in read}
        ends = [op for op in ops if op not in read and op.inputs and op.outputs]
        outputs = {op.name: op.outputs[0].name for op in ends if op.outputs[0].dtype.is_numpy_compatible}
        return _in_session(session, inputs, outputs)

    def _load_saved_model(self, job: Job) -> _Loaded:
        from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

        meta_graphs = SavedModel.FromString(job.data).meta_graphs
        if not meta_graphs:
            raise ValueError("saved_model.pb holds no graph")
        meta = next((graph for graph in meta_graphs if "serve" in graph.meta_info_def.tags), meta_graphs[0])
        names = sorted(set(meta.signature_def) - {_INITIALIZER}, key=lambda name: (name != "serving_default", name))
        if not names:
            raise ValueError("the SavedModel has no signature, so nothing says how to call it")
        signature = meta.signature_def[names[0]]
        # The loader takes the first graph that has these tags, and restores and initializes it.
        for graph in meta_graphs:
            _refuse_outside_files(graph)
        session = self._session(job.optimize, job.threads)
        with session.graph.as_default():
            self.tf.compat.v1.saved_model.load(session, list(meta.meta_info_def.tags), str(job.path().parent))
        inputs, outputs = (
            {key: side[key].name for key in sorted(side)} for side in (signature.inputs, signature.outputs)
        )
        return replace(_in_session(session, inputs, outputs), signature=names[0])

    def _load_keras(self, job: Job) -> _Loaded:
        model, forward = _keras_model(job)
        layers = [tensor._keras_history[0].name for tensor in model.outputs]
        names = [name if layers.count(name) == 1 else f"{name}:{index}" for index, name in enumerate(layers)]
        fed = getattr(model, "input_names", None) or [tensor.name for tensor in model.inputs]
        inputs = [
            _described(n, self.tf.as_dtype(t.dtype).name, t.shape) for n, t in zip(fed, model.inputs, strict=True)
        ]
        traced = self.tf.function(forward, autograph=False) if job.optimize else forward

        def call(inputs: Mapping[str, np.ndarray], outputs: Sequence[str]) -> list[Any]:
            results = traced([self.tf.constant(inputs[name]) for name in fed])
            return [results[names.index(name)] for name in outputs]

        return _Loaded(inputs, names, call, forward)


def _keras_model(job: Job) -> tuple[Any, Callable[[list[Any]], list[Any]]]:
    """The model, and its function from a list of inputs to a list of outputs."""
    import h5py

    if job.format == "keras":
        with zipfile.ZipFile(io.BytesIO(job.data)) as archive:
            config, version = archive.read("config.json"), json.loads(archive.read("metadata.json"))["keras_version"]
    else:
        with h5py.File(io.BytesIO(job.data), "r") as file:
            if "model_config" not in file.attrs:
                raise ValueError("the file holds weights but no model")
            config, version = file.attrs["model_config"], file.attrs.get("keras_version", "")
    _refuse_layers_with_code(json.loads(config).get("config"))
    # Keras picks its loader by the file's ending.
    path = job.scratch / ("model.keras" if job.format == "keras" else "model.h5")
    job.scratch.mkdir(parents=True, exist_ok=True)
    path.write_bytes(job.data)
    import keras

    try:
        with _from_a_newer_keras(str(version), keras.__version__):
            model = keras.saving.load_model(path, compile=False, safe_mode=True)
        return model, keras.Function(model.inputs, model.outputs).call
    except Exception:
        # Keras 3 reads only some of Keras 2's files.
        if not (re.match(r"(b')?2\.", str(version)) and importlib.util.find_spec("tf_keras")):
            raise
        import tf_keras

        with _from_a_newer_keras(str(version), tf_keras.__version__):
            old = tf_keras.models.load_model(str(path), compile=False, safe_mode=True)
        flat = tf_keras.Model(old.inputs, old.outputs)
        return flat, lambda inputs: _listed(flat(inputs, training=False))


@contextmanager
def _from_a_newer_keras(written: str, installed: str) -> Iterator[None]:
    """Such a file may have settings that this Keras does not know. It is not damaged."""
    try:
        yield
    except (TypeError, ValueError) as error:
        theirs, ours = ([int(part) for part in re.findall(r"\d+", each)[:2]] for each in (written, installed))
        if theirs > ours:
            raise Unsupported(f"the file is from Keras {written}, and this is {installed}: {error}") from error
        raise


def _listed(results: Any) -> list[Any]:
    return results if isinstance(results, list) else [results]


def _described(name: str, dtype: str, shape: Iterable[int | None]) -> dict[str, Any]:
    return {"name": name, "dtype": dtype, "shape": list(shape)}


def _tensor_name(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _in_session(session: Any, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> _Loaded:
    """`inputs` and `outputs` give the tensor for each public name. Any other name is taken as a node's."""

    def call(data: Mapping[str, np.ndarray], wanted: Sequence[str]) -> list[Any]:
        feeds = {_tensor_name(inputs.get(name, name)): value for name, value in data.items()}
        return list(session.run([_tensor_name(outputs.get(name, name)) for name in wanted], feeds))

    tensors = {name: session.graph.get_tensor_by_name(tensor) for name, tensor in inputs.items()}
    # A placeholder of unknown rank takes a scalar too.
    described = [_described(name, t.dtype.name, t.shape if t.shape.rank else ()) for name, t in tensors.items()]
    return _Loaded(described, list(outputs), call)


def _refuse_outside_files(meta: Any) -> None:
    """Loading a SavedModel may read its own files, and calling it may read none."""
    from tensorflow.python.saved_model.loader_impl import get_asset_tensors

    outputs = {name: [info.name for info in each.outputs.values()] for name, each in meta.signature_def.items()}
    loading = [*outputs.pop(_INITIALIZER, ()), meta.saver_def.restore_op_name]
    loading += [name for nodes in meta.collection_def.values() for name in nodes.node_list.value]
    _refuse_outside_ops(meta.graph_def, [name for names in outputs.values() for name in names])
    assets = {name.partition(":")[0]: os.fsdecode(path) for name, path in get_asset_tensors("", meta).items()}
    paths = list(assets.values())
    for root in loading:
        nodes = list(_reached(meta.graph_def, [root]))
        _refuse(node for node in nodes if _REACHES_OUTSIDE.search(node.op))
        if any(_READS_A_FILE.search(node.op) for node in nodes):
            tensors = (node.attr["value"].tensor for node in nodes if node.op == "Const" and node.name not in assets)
            paths += [os.fsdecode(text) for each in tensors if len(each.string_val) == 1 for text in each.string_val]
    if outside := next(filter(_LEADS_OUTSIDE.search, paths), None):
        raise Declined(f"refused: loading it would read {outside!r}, which is outside the model")


def _refuse_outside_ops(graph: Any, roots: Iterable[str]) -> None:
    _refuse(
        node for node in _reached(graph, roots) if _REACHES_OUTSIDE.search(node.op) or _READS_A_FILE.search(node.op)
    )


def _refuse(nodes: Iterable[Any]) -> None:
    for node in nodes:
        raise Declined(f"refused: the node {node.name!r} ({node.op}) could run code or reach outside the model")


def _reached(graph: Any, roots: Iterable[str]) -> Iterator[Any]:
    """All that fetching `roots` may run. A SavedModel's own save function is not among that."""
    nodes = {node.name: node for node in graph.node}
    bodies = {function.signature.name: function.node_def for function in graph.library.function}

    def take(tensors: Iterable[str]) -> list[Any]:
        names = {tensor.lstrip("^").partition(":")[0] for tensor in tensors}
        return [nodes.pop(name) for name in names if name in nodes]

    pending = [(node, True) for node in take(roots)]
    while pending:
        node, top_level = pending.pop()
        yield node
        if top_level:
            pending += [(source, True) for source in take(node.input)]
        for name in {node.op, *_functions_named(node.attr)} & bodies.keys():
            pending += [(inner, False) for inner in bodies.pop(name)]


def _functions_named(attrs: Mapping[str, Any]) -> Iterator[str]:
    for attr in attrs.values():
        for function in (attr.func, *attr.list.func):
            yield function.name
            yield from _functions_named(function.attr)


def _refuse_layers_with_code(config: Any) -> None:
    if isinstance(config, dict):
        kind = re.split(r"[.>]", str(config.get("class_name")))[-1]
        if kind in _LAYERS_WITH_CODE:
            raise Declined(f"refused: the model has a {kind} layer, and loading that would run code from the file")
        function = str(config["config"].get("function")) if kind == "TFOpLambda" else ""
        if function and not _PURE_FUNCTION.fullmatch(function):
            raise Declined(f"refused: the model calls tf.{function}, which could run code or reach outside the model")
        config = list(config.values())
    for part in config if isinstance(config, list) else ():
        _refuse_layers_with_code(part)


def _converter_lacks(message: str) -> bool:
    """An op that cannot take its type is a fault if the converter made it up, in rewriting several others."""
    for location, refused in _WRONG_TYPE.findall(message):
        sources = {op.lower() for op in re.findall(r'"(\w+):"', location.partition(" at ")[0])}
        stem = "matmul" if refused == "fully_connected" else refused.replace("_", "")
        if len(sources) > 1 and not any(stem in op or op in stem for op in sources):
            return False
    return bool(_CONVERTER_LACKS.search(message) or _WRONG_TYPE.search(message))


class TFLiteConverter(_TensorFlowTool, Converter):
    """To tflite, with builtin ops only. `Job.optimize` is left to the runtime."""

    name = "tflite-converter"

    @classmethod
    def declared_limit(cls, miss: Miss) -> str:
        """From its option canonicalizing_inf_as_min_max_float, which is on by default."""
        is_changed = miss.symptom == "values" and any(c.dtype.kind == "f" and np.isinf(c).any() for c in miss.constants)
        return "TFLite's converter stores the largest float in place of an infinite constant" * is_changed

    @classmethod
    def usage(cls, job: Job) -> str:
        if job.format != "graphdef":
            return ""
        return (
            f"graph = tf.compat.v1.GraphDef.FromString(Path({next(iter(job.files))!a}).read_bytes())\n"
            "shapes = [(name, list(data.shape)) for name, data in inputs.items()]\n"
            f"outputs = [tf.compat.v1.lite.TFLiteConverter(graph, None, None, shapes, {list(job.outputs)!a}).convert()]"
        )

    def convert(self, job: Job) -> Mapping[str, bytes]:
        from tensorflow.lite.python.convert_phase import ConverterError

        try:
            return {"model.tflite": self._from_frozen(job) if job.format == "graphdef" else self._from_saved(job)}
        except ConverterError as error:
            if _converter_lacks(str(error)):
                raise Unsupported(str(error)) from error
            raise

    def _from_frozen(self, job: Job) -> bytes:
        # Given names and shapes, the converter takes the GraphDef as it is and starts no session.
        shapes = [(name, list(data.shape)) for name, data in job.inputs.items()]
        graph = self._frozen_graph(job)
        converter = self.tf.compat.v1.lite.TFLiteConverter(graph, None, None, shapes, job.outputs)
        if any(node.name.startswith("archdiff_int8") for node in graph.node):  # a generated layer that asks for int8
            converter.inference_type = self.tf.int8
            converter.quantized_input_stats = dict.fromkeys(job.inputs, (0.0, 1.0))
            converter.inference_input_type = converter.inference_output_type = self.tf.float32
        return converter.convert()

    def _from_saved(self, job: Job) -> bytes:
        """A SavedModel or a Keras file. Its inputs and outputs keep their names."""
        from tensorflow.lite.tools import flatbuffer_utils

        tf, reader = self.tf, TensorFlow()
        reader.tf = tf
        loaded = reader.load(job)  # this also refuses what could run code
        if loaded.source:
            from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

            specs = [tf.TensorSpec(each["shape"], each["dtype"]) for each in loaded.inputs]
            traced = tf.function(lambda *tensors: loaded.source(list(tensors))).get_concrete_function(*specs)
            frozen = convert_variables_to_constants_v2(traced, lower_control_flow=False)
            model = flatbuffer_utils.read_model_from_bytearray(
                tf.lite.TFLiteConverter.from_concrete_functions([frozen]).convert()
            )
            graph, fed = model.subgraphs[0], [each["name"] for each in loaded.inputs]
            named = [*zip(graph.inputs, fed, strict=True), *zip(graph.outputs, loaded.outputs, strict=True)]
        else:
            converter = tf.lite.TFLiteConverter.from_saved_model(str(job.path().parent), [loaded.signature])
            model = flatbuffer_utils.read_model_from_bytearray(converter.convert())
            signature = model.signatureDefs[0]
            graph = model.subgraphs[signature.subgraphIndex]
            named = [(each.tensorIndex, each.name) for each in (*signature.inputs, *signature.outputs)]
        for index, name in named:
            graph.tensors[index].name = name
        return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


class SavedModelWriter(_TensorFlowTool, Converter):
    """graphdef to savedmodel. Each array of floats leaves the graph and becomes a variable in the checkpoint."""

    name = "savedmodel-writer"

    def convert(self, job: Job) -> Mapping[str, bytes]:
        tf, v1, folder = self.tf, self.tf.compat.v1, job.scratch / "saved"
        definition, weights = self._frozen_graph(job), {}
        for index, node in reversed(list(enumerate(definition.node))):
            value = tf.make_ndarray(node.attr["value"].tensor) if node.op == "Const" else None
            if value is not None and value.dtype.kind == "f" and value.ndim and value.size:
                weights[node.name] = value
                del definition.node[index]
        with self._honest_gaps(), self._session(optimize=False) as session:
            variables = {
                name: tf.Variable(tf.zeros(value.shape, value.dtype), name=f"{name}/variable")
                for name, value in weights.items()
            }
            reads = {_tensor_name(name): variable.read_value() for name, variable in variables.items()}
            names = [_tensor_name(name) for name in (*job.inputs, *job.outputs)]
            tensors = tf.graph_util.import_graph_def(definition, reads, names, name="")
            for name, variable in variables.items():
                session.run(variable.initializer, {variable.initializer.inputs[1]: weights[name]})
            inputs = dict(zip(job.inputs, tensors, strict=False))
            outputs = dict(zip(job.outputs, tensors[len(inputs) :], strict=True))
            v1.saved_model.simple_save(session, str(folder), inputs, outputs)
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

// Serves the requests of onnxruntime_web.py. The frames are those of docs/protocol.md.
import { openSync, readFileSync, readSync, writeSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

const PREFIX_SIZE = 16;
const ARRAYS = {
  bool: Uint8Array,
  float16: globalThis.Float16Array ?? Uint16Array,
  float32: Float32Array,
  float64: Float64Array,
  int8: Int8Array,
  int16: Int16Array,
  int32: Int32Array,
  int64: BigInt64Array,
  uint8: Uint8Array,
  uint16: Uint16Array,
  uint32: Uint32Array,
  uint64: BigUint64Array,
};

// Releases from before Node had fetch take it for a sign of a browser.
delete globalThis.fetch;
const require = createRequire(import.meta.url);
const ort = require("onnxruntime-web");
const replies = openSync(process.argv[2], "w");
let compiled, session;

function take(size) {
  const buffer = Buffer.alloc(size);
  for (let filled = 0; filled < size; ) {
    const count = readSync(0, buffer, filled, size - filled);
    if (count === 0) process.exit(0);
    filled += count;
  }
  return buffer;
}

function receive() {
  const request = JSON.parse(take(take(PREFIX_SIZE).readUInt32LE(4)));
  return [request, request.tensors.map(([name, type, dims, size]) => ({ name, type, dims, bytes: take(size) }))];
}

function send(header, tensors = []) {
  const listed = tensors.map(({ type, dims, bytes }) => ["", type, dims, bytes.length]);
  const text = Buffer.from(JSON.stringify({ ...header, tensors: listed }));
  const prefix = Buffer.alloc(PREFIX_SIZE, "ADF1");
  prefix.writeUInt32LE(text.length, 4);
  prefix.writeBigUInt64LE(BigInt(tensors.reduce((sum, { bytes }) => sum + bytes.length, 0)), 8);
  for (const part of [prefix, text, ...tensors.map(({ bytes }) => bytes)]) {
    for (let written = 0; written < part.length; ) written += writeSync(replies, part, written);
  }
}

// `packed` is the true type and shape of 4-bit integers, which travel as bytes.
function toTensor({ type, dims, bytes }, packed) {
  if (type === "string") return new ort.Tensor(type, JSON.parse(bytes), dims);
  return new ort.Tensor(packed?.type ?? type, new ARRAYS[type](bytes.buffer), packed?.dims ?? dims);
}

function fromTensor({ type, dims, data }) {
  if (type === "string") return { type, dims, bytes: Buffer.from(JSON.stringify(data)) };
  const bytes = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return type in ARRAYS ? { type, dims, bytes } : { type: "uint8", dims: [bytes.length], bytes };
}

// The first session compiles the module, even if its model is none.
async function prepare({ threads }) {
  ort.env.wasm.numThreads = threads;
  compiled ??= ort.InferenceSession.create(Uint8Array.of(0), { logSeverityLevel: 4 }).catch((error) => {
    if (/no available backend/.test(error?.message)) throw error;
  });
  await compiled;
  send({});
}

async function load({ path, external, options }) {
  const previous = session;
  session = undefined;
  await (previous?.release ? previous.release() : previous?.handler.dispose());
  const externalData = external.map((name) => ({ path: name, data: readFileSync(join(dirname(path), name)) }));
  session = await ort.InferenceSession.create(new Uint8Array(readFileSync(path)), { ...options, externalData });
  send({ outputs: session.outputNames, inputs: session.inputMetadata });
}

async function run({ outputs, packed }, tensors) {
  const feeds = Object.fromEntries(tensors.map((each) => [each.name, toTensor(each, packed[each.name])]));
  const named = await session.run(feeds, [...new Set(outputs)]);
  const results = outputs.map((name) => named[name]);
  send({ kinds: results.map(({ type, dims }) => [type, dims]) }, results.map(fromTensor));
}

// After a trap or an abort the module's memory is in no known state.
function die(error) {
  writeSync(2, `\n${error?.stack ?? error}\n`);
  process.kill(process.pid, "SIGABRT");
}

Error.stackTraceLimit = 24;
process.on("uncaughtException", die);
ort.env.logLevel = "fatal";
const { version } = JSON.parse(readFileSync(join(dirname(require.resolve("onnxruntime-web")), "../package.json")));
send({ version, platform: `Node ${process.versions.node}` });
for (;;) {
  const [request, tensors] = receive();
  try {
    await { prepare, load, run }[request.type](request, tensors);
  } catch (error) {
    if (error instanceof WebAssembly.RuntimeError || /Maximum call stack size/.test(error?.message)) die(error);
    send({ error: error?.stack ?? `Error: ${typeof error === "number" ? "a C++ exception with no text" : error}` });
  }
}

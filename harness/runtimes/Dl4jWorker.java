import java.io.DataInputStream;
import java.io.EOFException;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.lang.ref.Reference;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import org.bytedeco.javacpp.BytePointer;
import org.deeplearning4j.nn.graph.ComputationGraph;
import org.deeplearning4j.nn.modelimport.keras.Hdf5Archive;
import org.deeplearning4j.nn.modelimport.keras.KerasModelImport;
import org.deeplearning4j.nn.multilayer.MultiLayerNetwork;
import org.nd4j.autodiff.samediff.SameDiff;
import org.nd4j.linalg.api.buffer.DataType;
import org.nd4j.linalg.api.ndarray.INDArray;
import org.nd4j.linalg.factory.Nd4j;
import org.nd4j.shade.jackson.databind.JsonNode;
import org.nd4j.shade.jackson.databind.ObjectMapper;
import org.nd4j.tensorflow.conversion.graphrunner.GraphRunner;

/** Serves the requests of dl4j.py. The frames are those of docs/protocol.md. */
public final class Dl4jWorker {
  private static final int PREFIX_SIZE = 16;
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Map<String, DataType> TYPES = Map.ofEntries(
      Map.entry("bool", DataType.BOOL),
      Map.entry("float16", DataType.FLOAT16),
      Map.entry("float32", DataType.FLOAT),
      Map.entry("float64", DataType.DOUBLE),
      Map.entry("int8", DataType.INT8),
      Map.entry("int16", DataType.INT16),
      Map.entry("int32", DataType.INT32),
      Map.entry("int64", DataType.INT64),
      Map.entry("uint8", DataType.UINT8),
      Map.entry("uint16", DataType.UINT16),
      Map.entry("uint32", DataType.UINT32),
      Map.entry("uint64", DataType.UINT64));

  private interface Model {
    List<INDArray> run(Map<String, INDArray> inputs, List<String> outputs);
  }

  /** A limit of this program, which says nothing about DL4J. */
  private static final class Declined extends RuntimeException {
    private static final long serialVersionUID = 1;

    Declined(String message) {
      super(message);
    }
  }

  private final DataInputStream requests = new DataInputStream(System.in);
  private final OutputStream replies;
  private final Map<String, Object> importers = new HashMap<>();
  private Model model;
  private GraphRunner runner;

  private Dl4jWorker(OutputStream replies) {
    this.replies = replies;
  }

  public static void main(String[] arguments) throws IOException {
    try (OutputStream replies = new FileOutputStream(arguments[0])) {
      new Dl4jWorker(replies).serve();
    } catch (EOFException closed) {
      Runtime.getRuntime().halt(0);
    }
  }

  private void serve() throws IOException {
    Nd4j.scalar(0).add(1); // a backend that does not load is no model's fault
    String jar = Nd4j.class.getProtectionDomain().getCodeSource().getLocation().getPath();
    String version = jar.replaceAll(".*nd4j-api-|\\.jar$", "");
    send(Map.of("version", version, "platform", "Java " + System.getProperty("java.version")), List.of());
    while (true) {
      JsonNode request = JSON.readTree(take(ByteBuffer.wrap(take(PREFIX_SIZE)).order(ByteOrder.LITTLE_ENDIAN).getInt(4)));
      List<byte[]> blobs = new ArrayList<>();
      for (JsonNode tensor : request.get("tensors")) {
        blobs.add(take(tensor.get(3).asInt()));
      }
      try {
        answer(request, blobs);
      } catch (Declined limit) {
        send(Map.of("declined", limit.getMessage()), List.of());
      } catch (Throwable error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        send(Map.of("error", trace.toString()), List.of());
      }
    }
  }

  private void answer(JsonNode request, List<byte[]> blobs) throws Exception {
    Map<String, INDArray> inputs = new LinkedHashMap<>();
    for (JsonNode tensor : request.get("tensors")) {
      long[] shape = JSON.treeToValue(tensor.get(2), long[].class);
      inputs.put(tensor.get(0).asText(), toArray(tensor.get(1).asText(), shape, blobs.get(inputs.size())));
    }
    List<String> outputs = List.of(JSON.treeToValue(request.get("outputs"), String[].class));
    String type = request.get("type").asText();
    if (type.equals("run")) {
      send(Map.of(), model.run(inputs, outputs));
    } else if (type.equals("prepare")) {
      importer(request.get("importer").asText());
      send(Map.of(), List.of());
    } else if (type.equals("describe")) {
      send(Map.of("config", kerasConfig(request.get("path").asText())), List.of());
    } else {
      // A model that threw has left its workspaces open, and the next one would fail for that.
      Nd4j.getMemoryManager().setCurrentWorkspace(null);
      Nd4j.getWorkspaceManager().destroyAllWorkspacesForCurrentThread();
      model = load(request.get("importer").asText(), request.get("path").asText(), inputs, outputs);
      send(Map.of(), List.of());
    }
  }

  private Model load(String importer, String path, Map<String, INDArray> inputs, List<String> outputs) throws Exception {
    switch (importer) {
      case "keras":
        return kerasConfig(path).path("class_name").asText().equals("Sequential") ? sequential(path) : functional(path);
      case "graphrunner":
        return graphRunner(path, inputs, outputs);
      default:
        return sameDiff(importer, path, inputs);
    }
  }

  /** By reflection, so that this file also compiles for the releases before 1.0.0-M2. */
  private Object importer(String name) throws ReflectiveOperationException {
    if (!importers.containsKey(name)) {
      // An importer looks for its own hooks in each jar that this lists, which takes ten seconds for all of them.
      String[] jars = System.getProperty("java.class.path").split(":");
      System.setProperty("java.class.path", String.join(":", withImporters(jars)));
      String folder = "org.nd4j.samediff.frameworkimport." + name.toLowerCase(Locale.ROOT) + ".importer.";
      try {
        importers.put(name, Class.forName(folder + name + "FrameworkImporter").getConstructor().newInstance());
      } catch (ClassNotFoundException absent) {
        throw new Declined("archdiff runs the " + name + "FrameworkImporter from DL4J 1.0.0-M2 on");
      }
    }
    return importers.get(name);
  }

  private static String[] withImporters(String[] jars) {
    String[] own = Arrays.stream(jars).filter(jar -> jar.contains("samediff-import")).toArray(String[]::new);
    return own.length > 0 ? own : jars;
  }

  /** An importer computes with sample inputs, but takes no empty ones or scalars. ONNX's must then make up its own. */
  private Model sameDiff(String name, String path, Map<String, INDArray> inputs) throws Exception {
    Object importer = importer(name);
    boolean areSamples = inputs.values().stream().noneMatch(input -> input.isEmpty() || input.rank() == 0);
    Method runImport = importer.getClass().getMethod("runImport", String.class, Map.class, boolean.class);
    SameDiff graph = (SameDiff)
        runImport.invoke(importer, path, areSamples ? inputs : Map.of(), !areSamples && name.equals("Onnx"));
    return (fed, asked) -> inOrder(graph.output(fed, asked), asked);
  }

  private static JsonNode kerasConfig(String path) throws Exception {
    try (Hdf5Archive archive = new Hdf5Archive(path)) {
      return JSON.readTree(archive.readAttributeAsJson("model_config"));
    }
  }

  private static Model sequential(String path) throws Exception {
    MultiLayerNetwork network = KerasModelImport.importKerasSequentialModelAndWeights(path, false);
    return (fed, asked) -> List.of(network.output(fed.values().iterator().next()));
  }

  private static Model functional(String path) throws Exception {
    ComputationGraph graph = KerasModelImport.importKerasModelAndWeights(path, false);
    List<String> inputNames = graph.getConfiguration().getNetworkInputs();
    List<String> outputNames = graph.getConfiguration().getNetworkOutputs();
    return (fed, asked) -> {
      List<INDArray> inputs = fed.keySet().containsAll(inputNames) ? inOrder(fed, inputNames) : List.copyOf(fed.values());
      List<INDArray> results = Arrays.asList(graph.output(inputs.toArray(new INDArray[0])));
      if (asked.isEmpty() || !outputNames.containsAll(asked)) {
        return results;
      }
      return asked.stream().map(name -> results.get(outputNames.indexOf(name))).collect(Collectors.toList());
    };
  }

  private Model graphRunner(String path, Map<String, INDArray> inputs, List<String> outputs) throws IOException {
    if (runner != null) {
      GraphRunner previous = runner;
      runner = null;
      previous.close();
    }
    runner = GraphRunner.builder()
        .graphBytes(Files.readAllBytes(Path.of(path)))
        .inputNames(List.copyOf(inputs.keySet()))
        .outputNames(outputs)
        .build();
    return (fed, asked) -> {
      runner.setInputOrder(List.copyOf(fed.keySet()));
      return inOrder(runner.run(fed), asked);
    };
  }

  private static List<INDArray> inOrder(Map<String, INDArray> arrays, List<String> names) {
    return names.stream().map(arrays::get).collect(Collectors.toList());
  }

  private static INDArray toArray(String type, long[] shape, byte[] bytes) {
    if (!TYPES.containsKey(type)) {
      throw new Declined("archdiff cannot hand " + type + " to DL4J");
    }
    INDArray array = Nd4j.create(TYPES.get(type), shape);
    if (bytes.length > 0) {
      new BytePointer(array.data().addressPointer()).capacity(bytes.length).put(bytes);
    }
    return array;
  }

  private static byte[] bytesOf(INDArray array) {
    boolean isEmpty = Arrays.stream(array.shape()).anyMatch(length -> length == 0);
    if (array.isEmpty() && !isEmpty) {
      throw new IllegalStateException("an output has no elements, though its shape has room for some");
    }
    byte[] bytes = new byte[isEmpty ? 0 : Math.toIntExact(array.length() * array.dataType().width())];
    if (!isEmpty) {
      INDArray plain = array.dup('c');
      new BytePointer(plain.data().addressPointer()).capacity(bytes.length).get(bytes);
      Reference.reachabilityFence(plain);
    }
    return bytes;
  }

  private byte[] take(int size) throws IOException {
    byte[] bytes = new byte[size];
    requests.readFully(bytes);
    return bytes;
  }

  private void send(Map<String, Object> facts, List<INDArray> arrays) throws IOException {
    List<Object> listed = new ArrayList<>();
    List<byte[]> blobs = new ArrayList<>();
    for (INDArray array : arrays) {
      if (array == null) {
        throw new IllegalStateException("DL4J gives null for an output");
      }
      String type = TYPES.keySet().stream()
          .filter(name -> TYPES.get(name) == array.dataType())
          .findFirst()
          .orElseThrow(() -> new Declined("archdiff cannot take " + array.dataType() + " from DL4J"));
      byte[] bytes = bytesOf(array);
      listed.add(List.of("", type, array.shape(), bytes.length));
      blobs.add(bytes);
    }
    Map<String, Object> header = new HashMap<>(facts);
    header.put("tensors", listed);
    byte[] text = JSON.writeValueAsBytes(header);
    ByteBuffer prefix = ByteBuffer.allocate(PREFIX_SIZE).order(ByteOrder.LITTLE_ENDIAN);
    prefix.put("ADF1".getBytes(StandardCharsets.US_ASCII)).putInt(text.length);
    replies.write(prefix.putLong(blobs.stream().mapToLong(blob -> blob.length).sum()).array());
    replies.write(text);
    for (byte[] blob : blobs) {
      replies.write(blob);
    }
  }
}

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtProvider;

/** Prints the binding's providers, after opening the model that the argument names, if there is one. */
public class Probe {
  public static void main(String[] arguments) throws Exception {
    OrtEnvironment environment = OrtEnvironment.getEnvironment();
    for (String model : arguments) {
      environment.createSession(model).close();
    }
    StringBuilder line = new StringBuilder("providers:");
    for (OrtProvider provider : OrtEnvironment.getAvailableProviders()) {
      line.append(' ').append(provider.getName());
    }
    System.out.println(line);
  }
}

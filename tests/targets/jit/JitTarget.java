import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import java.util.zip.Inflater;
import javax.tools.ToolProvider;

/** Compiles, unloads and leaks on command. Each line of input is answered with "done". */
public class JitTarget {
    static final List<Inflater> leaked = new ArrayList<>();
    static final List<Class<?>> plugins = new ArrayList<>();
    static volatile long sink;

    /** Loaded again and again, each time by a loader of its own, so that it can be unloaded. */
    public static class Plugin {
        public static long work(int[][] rows, String unused) {
            return rows.length * 31L + rows[0].length;
        }
    }

    static class PluginLoader extends ClassLoader {
        Class<?> load() throws Exception {
            try (InputStream in = JitTarget.class.getResourceAsStream("JitTarget$Plugin.class")) {
                byte[] bytes = new byte[in.available()];
                new DataInputStream(in).readFully(bytes);
                return defineClass("JitTarget$Plugin", bytes, 0, bytes.length);
            }
        }
    }

    static void loadPlugins(int count) throws Exception {
        int[][] rows = new int[1][1];
        for (int i = 0; i < count; i++) {
            Class<?> plugin = new PluginLoader().load();
            Method work = plugin.getMethod("work", int[][].class, String.class);
            for (int call = 0; call < 1000; call++) {
                sink += (Long) work.invoke(null, rows, "");
            }
            plugins.add(plugin);
        }
    }

    static void useLibrary(int rounds) {
        for (int i = 0; i < rounds; i++) {
            sink += String.format("%d %s %.2f", i, "x", 0.5).replaceAll("[0-9]+", "n").length();
            sink += Stream.of(3, 1, i).sorted().map(n -> n + 1).count();
        }
    }

    static long hotLoop(long seed) {
        for (int i = 0; i < 1_000_000; i++) {
            seed = seed * 6364136223846793005L + (seed >>> 7);
        }
        return seed;
    }

    static void spin(int milliseconds) {
        for (long end = System.nanoTime() + milliseconds * 1_000_000L; System.nanoTime() < end;) {
            sink = hotLoop(sink);
        }
    }

    static void leakWhileInterpreted() {
        leaked.add(new Inflater()); // interpreted leak
    }

    static void leakWhileCompiled(boolean keep) {
        Inflater inflater = new Inflater(); // compiled leak
        if (keep) {
            leaked.add(inflater);
        } else {
            inflater.end();
        }
    }

    static void callCompiled(int count, int keepEvery) {
        for (int i = 0; i < count; i++) {
            leakWhileCompiled(i % keepEvery == 0);
        }
    }

    /** A real start-up: javac loads and compiles itself while it compiles this file. */
    static void runJavac(int rounds) {
        for (int i = 0; i < rounds; i++) {
            if (ToolProvider.getSystemJavaCompiler().run(null, null, null, "-d",
                    System.getProperty("javac.output"), System.getProperty("javac.input")) != 0) {
                throw new IllegalStateException("javac failed");
            }
        }
    }

    static void run(String command, int count) throws Exception {
        switch (command) {
            case "library":
                useLibrary(count);
                break;
            case "javac":
                runJavac(count);
                break;
            case "load":
                loadPlugins(count);
                break;
            case "unload":
                plugins.clear();
                for (int i = 0; i < count; i++) {
                    System.gc();
                }
                break;
            case "spin":
                spin(count);
                break;
            case "warm":
                for (int i = 0; i < count; i++) {
                    callCompiled(2, i % 1000 == 0 ? 1 : 2);
                    leaked.forEach(Inflater::end);
                    leaked.clear();
                }
                break;
            case "leak":
                for (int i = 0; i < count; i++) {
                    leakWhileInterpreted();
                }
                callCompiled(count, 1);
                break;
            default:
                throw new IllegalArgumentException(command);
        }
    }

    public static void main(String[] args) throws Exception {
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null;) {
            String[] words = line.split(" ");
            run(words[0], Integer.parseInt(words[1]));
            System.out.println("done");
        }
    }
}

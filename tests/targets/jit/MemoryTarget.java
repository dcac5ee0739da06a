import java.io.BufferedReader;
import java.io.DataInputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;
import java.util.zip.Deflater;
import java.util.zip.Inflater;

/** Puts a known amount of memory in one place on command. Each line is answered with "done". */
public class MemoryTarget {
    static final int MIB = 1 << 20;
    static final List<Object> kept = new ArrayList<>();
    static volatile Object sink;

    /** Maps and touches anonymous memory, in the library that `map` loads. */
    static native void mapPlain(int mebibytes);

    static native long allocatePlain(int bytes);

    static long sharedHandle;

    static class Resource {
        long id = kept.size();
        long handle = allocatePlain(10_000);
    }

    static class Session extends Resource {
        Object user = "";
        long buffer = allocatePlain(20_000);
    }

    /** Keeps addresses in each way that a JNI library's classes do. */
    static void openSessions(int count) {
        long[] table = new long[count];
        for (int i = 0; i < count; i++) {
            kept.add(new Session());
            table[i] = allocatePlain(30_000);
        }
        kept.add(table);
        sharedHandle = allocatePlain(MIB);
    }

    /** NIO reads into the heap through a direct buffer as large, which the thread then keeps. */
    static void readInPool(int threads) throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(threads, MemoryTarget::daemon);
        for (int i = 0; i < threads; i++) {
            pool.submit(() -> {
                try (FileChannel file = FileChannel.open(Paths.get("/dev/null"))) {
                    return file.read(ByteBuffer.allocate(4 * MIB));
                }
            }).get();
        }
        kept.add(pool);
    }

    static Thread daemon(Runnable work) {
        Thread thread = new Thread(work);
        thread.setDaemon(true);
        return thread;
    }

    static void runBriefThread(int number) throws Exception {
        Thread thread = new Thread(() -> {}, "job-" + number);
        thread.start();
        thread.join();
        Thread.sleep(2);
    }

    public static class Plugin {}

    static class PluginLoader extends ClassLoader {
        Class<?> load(byte[] bytes) {
            return defineClass("MemoryTarget$Plugin", bytes, 0, bytes.length);
        }
    }

    static Class<?> loadPlugin() throws Exception {
        try (InputStream in = MemoryTarget.class.getResourceAsStream("MemoryTarget$Plugin.class")) {
            byte[] bytes = new byte[in.available()];
            new DataInputStream(in).readFully(bytes);
            return new PluginLoader().load(bytes);
        }
    }

    static byte[] compress(byte[] plain) {
        Deflater deflater = new Deflater();
        byte[] packed = new byte[plain.length];
        deflater.setInput(plain);
        deflater.finish();
        deflater.deflate(packed);
        deflater.end();
        return packed;
    }

    /** Stops short of the stream's end, so that zlib allocates and fills its window. */
    static Inflater readHeader(byte[] packed) throws Exception {
        Inflater inflater = new Inflater();
        inflater.setInput(packed);
        inflater.inflate(new byte[40_000]);
        return inflater;
    }

    static void startParkedThread() throws Exception {
        CountDownLatch started = new CountDownLatch(1);
        Thread thread = new Thread(null, () -> {
            started.countDown();
            while (true) {
                LockSupport.park();
            }
        }, "parked", 4 * MIB);
        thread.setDaemon(true);
        thread.start();
        started.await();
    }

    /** Keeps the compilers, the collector, malloc and thread creation at work. Ends the JVM on a
     * wrong result. */
    static void churn(int round) throws Exception {
        String piece = String.format("%d %.2f", round, 0.5);
        byte[] plain = String.join("", Collections.nCopies(8000, piece)).getBytes();
        byte[] back = new byte[plain.length];
        Inflater inflater = new Inflater();
        inflater.setInput(compress(plain));
        inflater.inflate(back);
        inflater.end();
        if (!java.util.Arrays.equals(plain, back)) {
            Runtime.getRuntime().halt(3);
        }
        sink = loadPlugin().getConstructor().newInstance();
        sink = ByteBuffer.allocateDirect(1000);
        Thread brief = new Thread(() -> sink = new int[1000]);
        brief.start();
        brief.join();
    }

    static void startChurning() {
        Thread thread = new Thread(() -> {
            try {
                for (int round = 0;; round++) {
                    churn(round);
                }
            } catch (Throwable fault) {
                fault.printStackTrace();
                Runtime.getRuntime().halt(4);
            }
        }, "churn");
        thread.setDaemon(true);
        thread.start();
    }

    static void run(String command, int count) throws Exception {
        switch (command) {
            case "map":
                System.load(System.getProperty("plain.library"));
                mapPlain(count);
                return;
            case "sessions":
                System.load(System.getProperty("plain.library"));
                openSessions(count);
                return;
            case "readers":
                readInPool(count);
                return;
        }
        byte[] packed = command.equals("inflaters") ? compress(new byte[100_000]) : null;
        for (int i = 0; i < count; i++) {
            switch (command) {
                case "heap":
                    for (int piece = 0; piece < 16; piece++) {
                        kept.add(new byte[MIB / 16]);
                    }
                    break;
                case "direct":
                    kept.add(ByteBuffer.allocateDirect(MIB));
                    break;
                case "classes":
                    kept.add(loadPlugin());
                    break;
                case "threads":
                    startParkedThread();
                    break;
                case "inflaters":
                    kept.add(readHeader(packed));
                    break;
                case "jobs":
                    runBriefThread(i);
                    break;
                case "work":
                    churn(i);
                    break;
                case "busy":
                    startChurning();
                    break;
                case "collect":
                    System.gc();
                    break;
                default:
                    throw new IllegalArgumentException(command);
            }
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

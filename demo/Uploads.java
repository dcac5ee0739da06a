import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.List;
import java.util.zip.GZIPInputStream;
import java.util.zip.GZIPOutputStream;

/** The program of docs/guides/jvm.md: its RSS grows for two minutes, on a small heap. */
public class Uploads {
    record Upload(int firstByte, InputStream body) {}

    static final List<Upload> uploads = new ArrayList<>();
    static final ByteBuffer pool = ByteBuffer.allocateDirect(32 << 20);

    static byte[] receive() throws IOException {
        ByteArrayOutputStream packed = new ByteArrayOutputStream();
        try (GZIPOutputStream out = new GZIPOutputStream(packed)) {
            out.write(new byte[100_000]);
        }
        return packed.toByteArray();
    }

    /** The leak: the stream stays open, and zlib's state with it. */
    static Upload sniffType(byte[] request) throws IOException {
        InputStream body = new GZIPInputStream(new ByteArrayInputStream(request));
        return new Upload(body.readNBytes(40_000)[0], body);
    }

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < 12_000; i++) {
            uploads.add(sniffType(receive()));
            Thread.sleep(10);
        }
    }
}

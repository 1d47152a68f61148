// What the generated class of a Java harness calls around `setup`, `invoke` and `teardown`. From Java 8 on.
package nyxorch;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.nio.file.LinkOption.NOFOLLOW_LINKS;

import java.io.FileOutputStream;
import java.io.IOException;
import java.nio.file.AccessDeniedException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.Arrays;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

public class Driver implements Thread.UncaughtExceptionHandler {
    // Java tells the system's errors only in words.
    private static final String[][] ERRORS = {
        {"Permission denied", "EACCES"}, {"Operation not permitted", "EPERM"}, {"Read-only file system", "EROFS"},
        {"Network is unreachable", "ENETUNREACH"}, {"No space left on device", "ENOSPC"},
        {"Too many open files", "EMFILE"},
    };
    static byte[] payload;
    private static Path scratch;
    private static FileOutputStream notes;
    private static int code;

    public static void start(String folder) throws IOException {
        scratch = Paths.get(folder);
        notes = new FileOutputStream(folder + "/notes", true);
        payload = Files.readAllBytes(scratch.resolve("payload"));
        note("version", System.getProperty("java.version"));
        note("interpreter", System.getProperty("java.home") + "/bin/java");
        Thread.currentThread().setUncaughtExceptionHandler(new Driver());
    }

    // A failed `setup` or `teardown` ends the run, whatever threads it has started.
    @Override
    public void uncaughtException(Thread thread, Throwable error) {
        error.printStackTrace();
        System.exit(1);
    }

    static String text(byte[] bytes) {
        return new String(bytes, UTF_8);
    }

    public static void begin() throws IOException {
        Set<Thread> earlier = Thread.getAllStackTraces().keySet();
        Runtime.getRuntime().addShutdownHook(new Thread() {
            @Override
            public void run() {
                try {
                    if (losesAThread(earlier)) note("unrun", "it ended before a daemon thread of its own did: join it");
                } catch (IOException error) {
                    Runtime.getRuntime().halt(1);
                }
            }
        });
        note("began", "");
    }

    // Whether the JVM is leaving one behind that is in the harness's code, or has yet to get anywhere.
    private static boolean losesAThread(Set<Thread> earlier) {
        for (Map.Entry<Thread, StackTraceElement[]> each : Thread.getAllStackTraces().entrySet()) {
            if (!each.getKey().isDaemon() || earlier.contains(each.getKey())) continue;
            if (each.getValue().length < 2 && each.getKey().isAlive()) return true;
            if (Arrays.toString(each.getValue()).contains("NyxHarness")) return true;
        }
        return false;
    }

    public static void raised(Throwable error) throws IOException {
        code = 1;
        Set<String> names = new LinkedHashSet<>();
        for (Class<?> kind = error.getClass(); kind != Object.class; kind = kind.getSuperclass()) {
            names.add(kind.getSimpleName());
            names.add(kind.getName().replace('$', '.'));
        }
        note("raised", String.join(" ", names));
        note("message", error.getMessage() == null ? "" : error.getMessage());
        // Libraries wrap the error that the system gave them.
        Throwable cause = error;
        for (int depth = 0; cause != null && depth < 20; depth++, cause = cause.getCause()) {
            if (cause instanceof AccessDeniedException) note("errno", "EACCES");
            for (String[] known : ERRORS) {
                if (cause instanceof IOException && cause.toString().contains(known[0])) note("errno", known[1]);
            }
        }
        error.printStackTrace();
    }

    public static void stop() throws IOException {
        note("stopped", "");
        note("code", Integer.toString(code));
        if (Files.exists(scratch.resolve("keep"))) keepEvidence(Files.readAllLines(scratch.resolve("keep")));
    }

    // Otherwise the JVM waits for the threads that are left, as usual.
    public static void exit() {
        if (code != 0) System.exit(code);
    }

    // Copy the files that conditions look for, since `teardown` may tidy them away.
    private static void keepEvidence(List<String> paths) throws IOException {
        for (int number = 0; number < paths.size(); number++) {
            Path path = Paths.get(paths.get(number));
            try {
                if (!path.getParent().toRealPath().equals(path.getParent())) {
                    note("unkept", Integer.toString(number));
                } else if (Files.readAttributes(path, BasicFileAttributes.class, NOFOLLOW_LINKS).isRegularFile()) {
                    Files.copy(path, scratch.resolve("kept-" + number));
                }
            } catch (NoSuchFileException absent) {
                continue;
            } catch (IOException unreadable) {
                note("unkept", Integer.toString(number));
            }
        }
    }

    // Cut between words: half of a secret could no longer be redacted.
    private static void note(String key, String text) throws IOException {
        String line = (key + " " + text.trim() + " ").replace('\n', ' ').replace('\r', ' ');
        notes.write((line.substring(0, line.lastIndexOf(' ', 999)) + "\n").getBytes(UTF_8));
    }
}

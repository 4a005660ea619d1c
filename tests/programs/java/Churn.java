// Usage: Churn MILLISECONDS [calm]
//
// Calls in every way that the machine has, for that much CPU time. Unless it is calm, it also collects, deoptimises
// and unloads classes without pause. A method's name is its only caller's and one more part: `run_a` calls `run_a_b`.

import java.io.DataInputStream;
import java.io.InputStream;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.util.function.LongUnaryOperator;

public class Churn {
    interface Shape {
        long run_virtual_area(long n);
    }

    static class Square implements Shape {
        public long run_virtual_area(long n) { return n * n; }
    }

    static class Circle implements Shape {
        public long run_virtual_area(long n) { return 3 * n; }
    }

    static class Line implements Shape {
        public long run_virtual_area(long n) { return n + 1; }
    }

    /** Is loaded again and again, as `Copy0000`, `Copy0001` and so on. */
    public static class CopyNNNN implements LongUnaryOperator {
        public long applyAsLong(long n) {
            for (int i = 0; i < 300; i++) n = n * 31 + (n >>> 7);
            return n;
        }
    }

    static class Loader extends ClassLoader {
        Class<?> define(byte[] bytes) { return defineClass(null, bytes, 0, bytes.length); }
    }

    static final Shape[] SHAPES = {new Square(), new Circle(), new Line()};
    static final byte[] BYTES = new byte[4096];
    static MethodHandle handle;
    static MessageDigest digest;
    static volatile Object kept;

    static long run_virtual(long n) {
        for (int i = 0; i < 300; i++) n = SHAPES[i % 3].run_virtual_area(n);
        return n;
    }

    static long run_nested_middle_leaf(long n) { return n * 31 + (n >>> 7); }

    static long run_nested_middle(long n) { return run_nested_middle_leaf(n) + run_nested_middle_leaf(~n); }

    static long run_nested(long n) {
        for (int i = 0; i < 300; i++) n = run_nested_middle(n);
        return n;
    }

    static long run_wide_callee(long a, long b, long c, long d, long e, long f, long g, long h, double i) {
        return a + b + c + d + e + f + g + h + (long) i;
    }

    static long run_wide(long n) {
        for (int i = 0; i < 200; i++) n = run_wide_callee(n, i, n, i, n, i, n, i, i);
        return n;
    }

    static long run_intrinsic_copy(long n) {
        System.arraycopy(BYTES, 1, BYTES, 0, 2048 + (int) (n & 1023));
        return n;
    }

    static long run_intrinsic(long n) {
        digest.update(BYTES, 0, 1024);
        return run_intrinsic_copy(n) + (long) Math.sin(n & 1023);
    }

    static long run_allocate(long n) {
        for (int i = 0; i < 30; i++) kept = new long[i];
        return n;
    }

    static long run_throw_up(long n) {
        if ((n & 15) == 0) throw new IllegalStateException();
        return n;
    }

    static long run_throw(long n) {
        try {
            return run_throw_up(n);
        } catch (IllegalStateException expected) {
            return n + 1;
        }
    }

    static synchronized long run_handle_target(long n) { return n * 7 + 1; }

    static long run_handle(long n) throws Throwable {
        for (int i = 0; i < 50; i++) n = (long) handle.invokeExact(n);
        return n;
    }

    /** Each of these two calls every second copy. */
    static long run_even(LongUnaryOperator copy, long n) { return copy.applyAsLong(n); }

    static long run_odd(LongUnaryOperator copy, long n) { return copy.applyAsLong(n); }

    static LongUnaryOperator run_load(int number) throws Exception {
        try (InputStream file = Churn.class.getResourceAsStream("Churn$CopyNNNN.class")) {
            byte[] bytes = new byte[file.available()];
            new DataInputStream(file).readFully(bytes);
            String text = new String(bytes, StandardCharsets.ISO_8859_1);
            bytes = text.replace("NNNN", ("" + (10000 + number % 10000)).substring(1))
                    .getBytes(StandardCharsets.ISO_8859_1);
            return (LongUnaryOperator) new Loader().define(bytes).getConstructor().newInstance();
        }
    }

    static long run(int round, boolean isCalm, long n) throws Throwable {
        LongUnaryOperator copy = isCalm ? null : run_load(round);
        for (int i = 0; i < 200; i++) {
            n = run_virtual(n) + run_nested(n) + run_wide(n) + run_intrinsic(n);
            n = run_allocate(n) + run_throw(i) + run_handle(n);
            for (int j = 0; copy != null && j < 20; j++) {
                n = round % 2 == 0 ? run_even(copy, n) : run_odd(copy, n);
            }
        }
        if (!isCalm && round % 3 == 0) System.gc();
        return n;
    }

    public static void main(String[] arguments) throws Throwable {
        MethodType type = MethodType.methodType(long.class, long.class);
        handle = MethodHandles.lookup().findStatic(Churn.class, "run_handle_target", type);
        digest = MessageDigest.getInstance("SHA-256");
        long end = Long.parseLong(arguments[0]) * 1000000, n = 0;
        for (int round = 0; ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() < end; round++) {
            n = run(round, arguments.length > 1, n);
        }
    }
}

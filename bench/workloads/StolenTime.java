// Prints the share of two seconds that it loses in gaps of 2 µs to 5 ms, twelve calls deep.

public class StolenTime {
    static double measure(int depth, long nanoseconds) {
        if (depth > 0) return measure(depth - 1, nanoseconds);
        long start = System.nanoTime(), last = start, lost = 0;
        while (last - start < nanoseconds) {
            long now = System.nanoTime();
            if (now - last > 2_000 && now - last < 5_000_000) lost += now - last;
            last = now;
        }
        return (double) lost / (last - start);
    }

    public static void main(String[] arguments) {
        // The compilers finish first.
        for (int i = 0; i < 500; i++) measure(11, 1_000_000);
        System.out.println("stolen " + measure(11, 2_000_000_000));
    }
}

// Usage: Scenes blocked LIBRARY | Scenes virtual

import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.locks.LockSupport;

public class Scenes {
    static volatile long sink;

    /** Calls `back`. */
    static native void throughC(int count);

    static void back(int count) {
        for (int i = 0; i < count; i++) sink += i;
        if (count == 0) LockSupport.park();
    }

    static void inner(int count) {
        sink++;
        throughC(count);
    }

    static void middle(int count) {
        inner(count);

        sink--;
    }

    static void outer(int count) {
        middle(count);
    }

    /** Prints the name and the frames of each thread, as the machine itself sees them. */
    static void blocked() throws Exception {
        String[] names = {"interpreted, with a long name", "compiled \u2603"};
        for (String name : names) {
            for (int i = 0; name.startsWith("compiled") && i < 30000; i++) outer(1);
            Thread thread = new Thread(new Runnable() {
                public void run() {
                    while (true) outer(0);
                }
            }, name);
            thread.setDaemon(true);
            thread.start();
            while (thread.getState() != Thread.State.WAITING) Thread.sleep(1);
            StringBuilder line = new StringBuilder(name);
            for (StackTraceElement it : thread.getStackTrace()) {
                line.append("\t" + it.getClassName() + "." + it.getMethodName() + ":" + Math.max(it.getLineNumber(), 0));
            }
            System.out.write((line + "\n").getBytes("UTF-8"));
        }
        System.out.println("ready");
        System.in.read();
    }

    static void spin() {
        for (int i = 0; i < 100000; i++) sink += i;
    }

    /** After a yield, only the innermost frames come back to the carrier's stack. */
    static void descend(int depth) {
        if (depth > 0) {
            descend(depth - 1);
            return;
        }
        for (int i = 0; i < 600; i++) {
            Thread.yield();
            spin();
        }
    }

    static void task() {
        descend(100);
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("blocked")) {
            System.load(arguments[1]);
            blocked();
        } else {
            Object executor = Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
            ((ExecutorService) executor).submit(Scenes::task).get();
        }
    }
}

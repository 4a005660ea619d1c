// Spends its time in the stubs that the machine has for some methods.

import java.security.MessageDigest;
import java.util.zip.CRC32;

public class Intrinsics {
    static final byte[] FROM = new byte[1 << 16], TO = new byte[1 << 16];

    static void checksum(CRC32 sum) { sum.update(FROM, 0, 20000); }

    static void copy() { System.arraycopy(FROM, 0, TO, 0, FROM.length); }

    static void digest(MessageDigest digest) { digest.update(FROM, 0, 512); }

    public static void main(String[] arguments) throws Exception {
        CRC32 sum = new CRC32();
        MessageDigest digest = MessageDigest.getInstance("SHA-512");
        for (int i = 0; i < 100000; i++) {
            checksum(sum);
            copy();
            digest(digest);
        }
    }
}

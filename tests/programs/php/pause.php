<?php
// Prints the true stack, innermost first, as lines of name, file and line. Then it waits for a line of input.

function pause(string $label): void
{
    $frames = ["fgets\t\t0"];
    [$file, $line] = [__FILE__, __LINE__ + 15];
    foreach (debug_backtrace(DEBUG_BACKTRACE_IGNORE_ARGS) as $call) {
        $name = $call['function'];
        if (in_array($name, ['include', 'require', 'eval'], true)) {
            $name = '{main}';
        } elseif (str_contains($name, '{closure')) {
            $name = '{closure}';
        } elseif (isset($call['class'])) {
            $name = explode("\0", $call['class'])[0] . "::$name";
        }
        $frames[] = "$name\t$file\t$line";
        [$file, $line] = [$call['file'] ?? '', $call['line'] ?? 0];
    }
    $frames[] = $file === '' ? '' : "{main}\t$file\t$line";
    echo $label, "\n", rtrim(implode("\n", $frames)), "\nready\n";
    fgets(STDIN);
}

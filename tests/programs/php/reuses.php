<?php
// Evaluates code again and again at the same addresses, from places whose names differ only in the middle.

require __DIR__ . '/pause.php';

for ($lines = 10; $lines < 40; $lines++) {
    eval(str_repeat("\n", $lines) . 'eval(\'(function () { pause("eval"); })();\');');
}
echo "done\nready\n";

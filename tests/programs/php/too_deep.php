<?php
// Waits under more frames than a recipe follows.

function recurse(int $depth): void
{
    if ($depth > 0) {
        recurse($depth - 1);
    }
    echo "ready\n";
    fgets(STDIN);
}

recurse(10000);

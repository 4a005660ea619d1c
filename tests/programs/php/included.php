<?php
// The top level of a file that places.php includes.

pause('include');

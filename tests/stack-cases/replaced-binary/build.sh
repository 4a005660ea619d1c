#!/bin/bash
# One path holds two different programs in turn; a third deletes itself. The profiler must open each
# while it runs.
# shellcheck source=tests/stack-cases/common.sh
source "$(dirname "$0")/../common.sh"

compile -DMS=170 -DTAG=old "$chain" -o old.bin
compile -DMS=170 -DTAG=new "$chain" -o new.bin
compile -DMS=170 -DTAG=gone -DSELF_DELETE "$chain" -o gone.bin
cat > run <<'END'
#!/bin/sh
set -e
cd "${0%/*}"
cp old.bin next
mv next app
./app
cp new.bin next
mv next app
./app
cp gone.bin temp
./temp
END
chmod +x run
printf '%q\n' "$out/run"

#!/usr/bin/env bash
# cargo.sh test|run|build ARGS... : cargo for x86_64-pc-windows-gnu, with Wine to run what it builds.
# The first call installs Wine and MinGW with Debian's apt-get, and keeps all else in target/wine.
set -euo pipefail

TARGET=x86_64-pc-windows-gnu
HERE=$(cd "$(dirname "$0")" && pwd)
FOLDER=$(cd "$HERE/../.." && pwd)/target/wine
export WINEPREFIX=$FOLDER/prefix WINEDEBUG=${WINEDEBUG:--all} CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=${RUNNER:-wine}

# Without rustup's std for the target, it is built from conda-forge's sources, in a copy of the toolchain.
copy_toolchain() {
  local library=$FOLDER/toolchain/lib/rustlib
  micromamba create -y -q -p "$FOLDER/source" -c conda-forge --no-deps "rust-src=$(rustc -V | cut -d' ' -f2)"
  mkdir -p "$library"/{src,$TARGET/lib}
  cp -r "$(rustc --print sysroot)"/{bin,lib} "$FOLDER/toolchain"
  cp -r "$FOLDER/source/lib/rustlib/src/rust" "$library/src"
  for name in rsbegin rsend; do
    RUSTC_BOOTSTRAP=1 rustc --target $TARGET --emit obj --crate-type lib -o "$library/$TARGET/lib/$name.o" \
      "$library/src/rust/library/rtstartup/$name.rs"
  done
}

if ! command -v wine >/dev/null || ! command -v x86_64-w64-mingw32-gcc >/dev/null || [ ! -e /usr/lib/wine/wine64-preloader ]; then
  apt-get update -qq
  # The preloader reserves the fixed addresses that Windows programs need.
  apt-get install -y -qq --no-install-recommends wine wine64 wine64-preloader gcc-mingw-w64-x86-64
fi
if [ ! -e "$FOLDER/ready" ]; then
  mkdir -p "$FOLDER"
  if [ ! -d "$(rustc --print target-libdir --target $TARGET)" ]; then
    if command -v micromamba >/dev/null; then copy_toolchain; else rustup target add $TARGET; fi
  fi
  wine wineboot --init
  random=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
  [ -e "$random" ] || x86_64-w64-mingw32-gcc -shared "$HERE/process_prng.c" -o "$random" -ladvapi32
  # A crash then ends the program, with no debugger and no window.
  wine reg add 'HKLM\Software\Microsoft\Windows NT\CurrentVersion\AeDebug' /v Debugger /d '' /f >/dev/null
  touch "$FOLDER/ready"
fi

options=(--target "$TARGET" --target-dir "$FOLDER/build")
if [ -d "$FOLDER/toolchain" ]; then
  export PATH=$FOLDER/toolchain/bin:$PATH RUSTC_BOOTSTRAP=1
  options+=(-Zbuild-std)
fi
exec cargo "$1" "${options[@]}" "${@:2}"

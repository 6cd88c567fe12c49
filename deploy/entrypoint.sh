#!/bin/sh
# Runs `streamer` with the kernels that were compiled when the image was built.
set -eu

# Numba keys its cache by CPU model and features, so the builder and the container name the same baseline.
# A CPU that does not support the builder's baseline gets another key, and compiles each kernel on first use.
baseline=x86-64-v3
for flag in avx avx2 bmi1 bmi2 f16c fma abm movbe xsave; do
    grep -qw "$flag" /proc/cpuinfo || baseline=generic
done
export NUMBA_CPU_NAME="${NUMBA_CPU_NAME-$baseline}" NUMBA_CPU_FEATURES="${NUMBA_CPU_FEATURES-}"

# Numba ignores a cache directory that it cannot write to.
compiled_kernels="$(dirname "$0")/../kernels"
if [ -d "$compiled_kernels" ]; then
    mkdir -p "$NUMBA_CACHE_DIR"
    cp -R "$compiled_kernels/." "$NUMBA_CACHE_DIR"
fi

exec streamer "$@"

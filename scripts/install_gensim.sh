#!/usr/bin/env bash
# Installs gensim from its source on PyPI, which has no build of it for Python 3.14. Needs a C++ compiler.
# Usage: scripts/install_gensim.sh PYTHON [OPTIONS OF pip install]
set -euo pipefail
pip=("${1:?Give the Python to install it for}" -m pip --quiet --disable-pip-version-check)
work_directory=$(mktemp -d)
trap 'rm -r "$work_directory"' EXIT

"${pip[@]}" download --no-deps --no-binary gensim --dest "$work_directory" gensim==4.4.0
tar -xzf "$work_directory"/gensim-*.tar.gz -C "$work_directory" --strip-components 1
# The generated C and C++ files in the archive do not compile. Cython regenerates those that are deleted.
find "$work_directory/gensim" \( -name '*.c' -o -name '*.cpp' \) -delete
# The archive lacks the Cython source of the Levenshtein index, so that module is not built. LDA does not use it.
sed -i.old /fastss/d "$work_directory/setup.py"
sed -i.old /levenshtein/d "$work_directory/gensim/similarities/__init__.py"
"${pip[@]}" install "${@:2}" "$work_directory"

# Shared by the scripts that build and test wheels. Their Pythons come from conda-forge, and are kept under build/.

# conda_create PREFIX ARGUMENTS...
conda_create() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        { echo "$0 needs micromamba, mamba or conda, to get its Pythons." >&2; return 1; }
    "$conda" create --yes --quiet --override-channels --channel conda-forge --prefix "$@" >&2
}

# python_of VERSION prints the path of an interpreter. A version such as 3.14t is free-threaded.
python_of() {
    local prefix=$PWD/build/pythons/$1 package=python=$1
    [[ $1 != *t ]] || package=python-freethreading=${1%t}
    [ -x "$prefix/bin/python" ] || conda_create "$prefix" "$package" || return 1
    echo "$prefix/bin/python"
}

# wheel_for VERSION PROCESSOR prints the path of the newest wheel in dist/ for them.
wheel_for() {
    local tag=cp312-abi3
    [ "$1" != 3.11 ] || tag=cp311-cp311
    [ "$1" != 3.14t ] || tag=cp314-cp314t
    ls -t "$PWD"/dist/slabwise-*-"$tag"-manylinux*_"$2".whl 2>/dev/null | sed -n 1p | grep . ||
        { echo "dist/ has no wheel for Python $1 on $2. Run scripts/build-wheels." >&2; return 1; }
}

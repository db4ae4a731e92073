# Shared by the scripts in this folder; source it, don't run it.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export FILETIDE_CI_CACHE="${FILETIDE_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/filetide-ci}"
export PIP_DISABLE_PIP_VERSION_CHECK=1
mkdir -p "$FILETIDE_CI_CACHE/bin"

die() {
    echo "$(basename "$0"): $*" >&2
    exit 1
}

# cached NAME RECIPE [PIN...]
# Runs `RECIPE FOLDER PIN...` to fill the cache's folder NAME, unless it was last filled in the same way.
cached() (
    local folder="$FILETIDE_CI_CACHE/$1" recipe=$2 stamp
    shift 2
    stamp="$* $(declare -f "$recipe")"
    # Two suites may want the same tool at once.
    exec 9>"$folder.lock"
    flock 9
    if [[ -f $folder/.installed && $(<"$folder/.installed") == "$stamp" ]]; then
        return
    fi
    echo "Installing $(basename "$folder") in $folder"
    rm -rf "$folder"
    "$recipe" "$folder" "$@"
    echo "$stamp" >"$folder/.installed"
)

# venv FOLDER PIP-ARGUMENT...
venv() {
    local folder=$1
    shift
    python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet "$@"
}

# conda_forge FOLDER PACKAGE...
conda_forge() {
    local folder=$1
    shift
    command -v micromamba >/dev/null || die "micromamba is needed to install $*"
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@"
}

apt_get() {
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    ((EUID == 0)) || apt=(sudo "${apt[@]}")
    "${apt[@]}" "$@"
}

# debian PACKAGE...
# Debian's release fixes these versions; a pin would break at its next security update.
debian() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed) == "$#" ]] && return
    apt_get update
    apt_get install --yes --no-install-recommends "$@" >/dev/null
}

# link NAME PATH-IN-THE-CACHE
link() {
    ln -sfn "../$2" "$FILETIDE_CI_CACHE/bin/$1"
}

#!/usr/bin/env bash
# `ray up` runs this on every node. It makes the environment, and ~/perennial/node, which runs a command in it.
# Usage: install.sh STORAGE      Set PERENNIAL_ENVIRONMENT to use an environment that already has the dependencies.
# TORCH_INDEX=URL takes PyTorch from another package index, for a CPU-only build or one for an older CUDA.
set -euo pipefail
storage=${1:?name the storage}
home=$HOME/perennial
environment=${PERENNIAL_ENVIRONMENT:-$home/venv}

wanted() { cat "$home/source/pyproject.toml"; [ -z "${TORCH_INDEX:-}" ] || cksum <<< "$TORCH_INDEX"; }

if [ -z "${PERENNIAL_ENVIRONMENT:-}" ] && ! cmp -s <(wanted) "$environment/installed.toml"; then
    # Ray needs one Python version on all nodes. PYTHON chooses another than python3.
    "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Perennial needs Python 3.11 or later. Name one in PYTHON.")'
    "${PYTHON:-python3}" -m venv "$environment"
    if [ -n "${TORCH_INDEX:-}" ]; then
        "$environment/bin/python" -m pip install --quiet --force-reinstall --index-url "$TORCH_INDEX" torch torchvision
    fi
    "$environment/bin/python" -m pip install --quiet -e "$home/source"
    wanted > "$environment/installed.toml"
fi

cat > "$home/node" <<END
#!/usr/bin/env bash
export PATH=$(printf %q "$environment/bin"):"\$PATH" PYTHONPATH=$(printf %q "$home/source")
export PERENNIAL_STORAGE=$(printf %q "$storage") PERENNIAL_CLUSTER=none PERENNIAL_NODE=1
case \$1 in start | head) set -- python -m "orchestration.cluster.\$1" "\${@:2}" ;; esac
exec "\$@"
END
chmod +x "$home/node"

# `ray down` and `ray exec` expect a `ray` in a login shell.
mkdir -p "$home/bin"
printf '#!/usr/bin/env bash\nexec %q ray "$@"\n' "$home/node" > "$home/bin/ray"
chmod +x "$home/bin/ray"
line='export PATH="$PATH:$HOME/perennial/bin"  # added by Perennial'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >> ~/.bashrc

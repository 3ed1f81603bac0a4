# Install the Jupyter kernels
# shellcheck shell=bash
set -eu
top=/opt/interpreter
python3 -m venv $top || {
  echo "This needs Python 3.10 or later, with venv; on Debian that is the package python3-venv." >&2
  exit 1
}
# Deno has a Jupyter kernel built in, and needs no compiler.
$top/bin/pip install --disable-pip-version-check --no-cache-dir --progress-bar off --only-binary :all: \
  'ipykernel>=6.29,<8' 'jupyter_client>=8,<9' matplotlib pandas 'deno>=2.9,<3'

# The first import of it lists the fonts, which takes seconds.
export MPLCONFIGDIR=$top/matplotlib
$top/bin/python -c 'import matplotlib.pyplot'

# A login shell of an image sets its own PATH.
mkdir -p /etc/profile.d
echo "case :\$PATH: in *:$top/bin:*) ;; *) PATH=$top/bin:\$PATH ;; esac" >/etc/profile.d/interpreter.sh
# So that `pip install` works in a cell. With a single id there is only root.
chown -R user: $top 2>/dev/null || true

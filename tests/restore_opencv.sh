#!/usr/bin/env bash
# Prepares tests/test_opencv.py, once. For OpenCV 4 and 5 it does what a user does: install
# opencv-python, then eyestream's own OpenCV over it, then run the README's line that restores it.
set -euo pipefail
cd "$(dirname "$0")/.."

ours=$(.venv/bin/pip freeze | grep '^opencv-.*headless==')
for major in 4 5; do
  folder=$PWD/.venv/opencv-$major
  [[ $(cat "$folder/restored" 2>/dev/null) == "$ours" ]] && continue
  .venv/bin/python -m venv --clear "$folder"
  (
    export PATH=$folder/bin:$PATH PIP_QUIET=1
    pip install --no-deps "opencv-python==$major.*"
    pip install --no-deps "$ours"
    pip install --force-reinstall --no-deps "$(pip freeze | grep ^opencv-python==)"
  )
  echo "$ours" >"$folder/restored"
done

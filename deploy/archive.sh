#!/usr/bin/env bash
# Builds the release archive for this machine, and prints its path.
set -euo pipefail
cd "$(dirname "$0")/.."

cargo build --release --locked --features kafka
binary=target/release/spanway
name="$($binary --version | tr ' ' -)-$(rustc --print host-tuple)"
folder="target/dist/$name"

rm -rf "$folder"
mkdir -p "$folder/completions"
cp -r $binary pipeline.yaml README.md LICENSE CHANGELOG.md docs examples deploy "$folder"
strip "$folder/spanway"
$binary schema >"$folder/spanway.schema.json"
for shell in bash zsh fish; do
  $binary completions "$shell" >"$folder/completions/spanway.$shell"
done
tar --create --gzip --owner 0 --group 0 --file "$folder.tar.gz" --directory target/dist "$name"
echo "$folder.tar.gz"

# Runs a test runner, and gathers the JUnit XML that it wrote.
# Arguments: the file to gather it in, the view, the XML's file, folder or pattern there, and the runner.
# shellcheck disable=SC2231,SC2317
gathered=$1 view=$2 pattern=$3
shift 3
IFS=

for_each_report() {
    for file in "$view"/$pattern "$view"/$pattern/*.xml; do
        [ ! -f "$file" ] || "$1" "$file" || exit 125
    done
}
# One from the workspace, a fixture or the build tells of other code.
remove() { rm -f "$1"; }
gather() { cat "$1" && printf '\n--nyx-orch-end-of-file--\n'; } >>"$gathered"

for_each_report remove
case $pattern in
*[*?[]*/*) ;;
*/*) mkdir -p "$view/${pattern%/*}" ;;
esac
"$@"
code=$?
for_each_report gather
exit "$code"

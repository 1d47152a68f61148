# Runs an sh or bash harness. Arguments: the scratch folder, the file of `invoke`, "slot" if it has @PAYLOAD,
# and the name of this shell.
_nyx_scratch=$1
_nyx_invoke_file=$2

_nyx_note() { echo "$*" >>"$_nyx_scratch/notes"; }

# Copy the files that conditions look for, since `teardown` may tidy them away.
_nyx_keep_evidence() {
    _nyx_number=0
    while IFS= read -r _nyx_path; do
        _nyx_folder=${_nyx_path%/*}
        until [ -d "$_nyx_folder/" ]; do _nyx_folder=${_nyx_folder%/*}; done
        if [ "$(cd -P "$_nyx_folder/" 2>/dev/null && pwd)" != "$_nyx_folder" ]; then
            _nyx_note unkept "$_nyx_number"
        elif [ -f "$_nyx_path" ] && [ ! -L "$_nyx_path" ]; then
            command -p cp "$_nyx_path" "$_nyx_scratch/kept-$_nyx_number" || _nyx_note unkept "$_nyx_number"
        fi
        _nyx_number=$((_nyx_number + 1))
    done <"$_nyx_scratch/keep"
}

_nyx_finish() {
    _nyx_code=$?
    _nyx_note stopped
    _nyx_note code "$_nyx_code"
    _nyx_keep_evidence
    _nyx_teardown
    exit "$_nyx_code"
}

if [ "$3" = slot ]; then
    # The dot keeps the shell from dropping final line breaks.
    _nyx_pay=$(command -p cat "$NYX_PAYLOAD_PATH" && echo .)
    _nyx_pay=${_nyx_pay%.}
fi
{ printf "interpreter "; command -v "$4" || echo "$4"; } >>"$_nyx_scratch/notes"
set --
[ -z "${BASH_VERSION-}" ] || _nyx_note version "$BASH_VERSION"

[ ! -e "$_nyx_scratch/setup.code" ] || . "$_nyx_scratch/setup.code"
# These two only define functions, so wrong syntax shows before `invoke` counts as begun.
. "$_nyx_invoke_file"
if [ -e "$_nyx_scratch/teardown.code" ]; then
    . "$_nyx_scratch/teardown.code"
    trap _nyx_finish EXIT
fi

_nyx_note began
_nyx_invoke

"""For commands that install packages: what they write to the system lands in a folder."""

LAY_OVER = """for top in etc usr var; do
    mkdir -p "$0/$top" "$0/work/$top"
    mount -t overlay -o "lowerdir=/$top,upperdir=$0/$top,workdir=$0/work/$top" none "/$top"
done
exec "$@" """


def on_a_copy_of_the_system(folder, *command):
    return ["unshare", "--mount", "sh", "-ec", LAY_OVER, str(folder), *map(str, command)]

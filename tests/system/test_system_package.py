"""What `make deb` and `make install` give."""

import subprocess

from machines import BUILD, DEB, SOURCE, sh

PROGRAM = """
#include <stdio.h>
#include <traind.h>

int main(void)
{
    traind_worker *worker;
    if (traind_open(NULL, &worker) < 0)
        return 1;
    printf("rank %d\\n", traind_rank(worker));
    traind_close(worker);
    return 0;
}
"""


def test_package_is_lintian_clean():
    done = subprocess.run(
        ["lintian", "--no-cfg", "--no-override", "--fail-on=error,warning", DEB],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_installed_tree_builds_and_runs_a_worker(tmp_path):
    sh('make -s -C "$1" install BUILD="$2" PREFIX="$3/prefix"', SOURCE, BUILD, tmp_path)
    (tmp_path / "worker.c").write_text(PROGRAM)
    output = sh(
        'cd "$1"; export PKG_CONFIG_PATH=prefix/lib/pkgconfig;'
        "cc -o worker worker.c $(pkg-config --cflags --libs traind);"
        'env -i PATH=/usr/bin:/bin HOME="$1" prefix/bin/trainctl run -g 0 -- ./worker',
        tmp_path,
    )
    assert output == "rank 0"


def test_install_keeps_an_edited_cluster_file(tmp_path):
    install = 'make -s -C "$1" install BUILD="$2" DESTDIR="$3"'
    cluster = tmp_path / "etc/traind/cluster.yaml"
    sh(install, SOURCE, BUILD, tmp_path)
    # What the comments suggest must hold too.
    sh('sed -Ei "s/^# ( |[a-z_]+:)/\\1/; /systemctl/d" "$1"', cluster)
    edited = cluster.read_text()
    assert "\nqueues:" in edited
    sh('"$1/usr/local/bin/trainctl" validate "$2"', tmp_path, cluster)

    sh(install, SOURCE, BUILD, tmp_path)
    assert cluster.read_text() == edited

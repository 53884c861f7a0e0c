//! What open files and real programs make of a server that is killed and comes back.

use std::thread;
use std::time::Duration;

use super::site::{Server, Site, needs, shell, start};
use crate::harness::{ROOT, Suite, publish};

pub fn register(suite: &mut Suite) {
    suite.add("ninep_client::restarts::of_the_server", &needs(&["python3"]), || open_files(false));
    suite.add("ninep_client::restarts::of_its_host", &needs(&["python3", ROOT]), || {
        open_files(true)
    });
    let programs = needs(&["git", "cc", "sqlite3"]);
    suite.add("ninep_client::restarts::at_random_damage_nothing", &programs, at_random);
}

fn open_files(has_host_restarted: bool) {
    let mut site = Site::new(Server::LOCAL);
    let mut mount = site.mount("mnt");
    let (script, export) = (publish("tests/9p/restart.py"), site.export.display());
    let mut user = start(site.host(), &format!("{script} mnt {export} {has_host_restarted}"));
    user.wait_for_output("ready");
    site.kill_server();
    site.run("cd $export; rm replaced removed; echo other > replaced");
    if has_host_restarted {
        let new_boot = "cat /proc/sys/kernel/random/uuid > boot; \
                        mount --bind boot /proc/sys/kernel/random/boot_id";
        site.server_host().root(&format!("sh -ec '{new_boot}'")).finish();
    }
    site.start_server();
    mount.wait_for_output("connected again");
    user.close_input();
    user.finish();
}

/// Each job either succeeds with the right result, or says why it has failed.
const JOBS: &str = r#"export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=test
    git init -q origin
    for n in $(seq 6); do echo "int f$n(void) { return $n; }" > origin/$n.c; done
    echo 'int f6(void); int main(void) { return f6() - 6; }' > origin/main.c
    for n in $(seq 40); do seq $n 3000 > origin/$n.txt; done
    git -C origin add -A; git -C origin commit -qm all; cp -r origin $export/build
    sqlite3 $export/db 'create table t (n primary key, b)'
    clone() { git clone -q --no-local origin mnt/$1; }
    check_clone() { git -C $export/$1 fsck --full; diff -r -x .git origin $export/$1; }
    build() { (cd mnt/build && cc -c *.c && cc -o $1 *.o); }
    check_build() { $export/build/$1; }
    load() {
        for n in $(seq 10); do
            echo "insert into t select '$1 $n ' || value, randomblob(200) from generate_series(1, 100);"
        done | sqlite3 -bail mnt/db
    }
    check_load() { test $(sqlite3 $export/db "select count(*) from t where n like '$1 %'") = 1000; }
    echo ready
    for round in $(seq 1000); do
        is_calm=$([ -e calm ] && echo true || echo false)
        for job in clone build load; do
            if $job $job$round 2> errors; then check_$job $job$round
            else cat errors; ! $is_calm || exit 1; test -s errors; fi
        done
        # Through the mount, which rolls a broken transaction back.
        if answer=$(sqlite3 mnt/db 'pragma integrity_check; select count(*) % 100 from t'); then
            test "$(echo $answer)" = 'ok 0'
        else ! $is_calm || exit 1; fi
        echo round $round is done
        if $is_calm; then exit; fi
    done"#;

fn at_random() {
    let mut site = Site::new(Server::LOCAL);
    let mut mount = site.mount("mnt");
    let mut jobs = shell(site.host(), &format!("export={}\n{JOBS}", site.export.display()));
    jobs.wait_for_output("ready");
    let mut restarts = 0;
    while !jobs.has_ended() && (restarts < 12 || !jobs.output().contains("round 2 is done")) {
        thread::sleep(Duration::from_millis(rand::random_range(0..250)));
        site.kill_server();
        site.start_server();
        restarts += 1;
        let is_back = |log: String| log.matches("connected again").count() == restarts;
        mount.wait_until("connects again", |mount| is_back(mount.output()));
    }
    site.run("touch calm");
    println!("{restarts} restarts:\n{}", jobs.finish());
}

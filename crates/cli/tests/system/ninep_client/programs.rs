//! Real programs on a mount.

use std::fs::{self, File};

use rustix::process::Signal;

use super::site::{Server, Site, is_mounted, needs, root_shell};
use crate::harness::{Linux, Listener, Setting, Suite, compile, project_file, publish};

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, servers: &[Server], programs: &[&str], test: fn(&Site)| {
        for &server in servers {
            let diod = if server == Server::Diod { &["diod"][..] } else { &[] };
            let name = format!("ninep_client::{name}::{}", server.name());
            suite.add(&name, &needs(&[programs, diod].concat()), move || {
                let site = Site::new(server);
                let mut mount = site.mount("mnt");
                test(&site);
                mount.signal(Signal::TERM);
                mount.finish();
                assert!(!is_mounted(site.host()));
            });
        }
    };
    let both = [Server::LOCAL, Server::Diod];
    add("git_clones_collects_and_checks", &[Server::LOCAL], &["git"], git);
    add("sqlite_keeps_a_database", &[Server::LOCAL], &["sqlite3"], sqlite);
    add("fio_verifies_what_it_wrote", &[Server::LOCAL, Server::Tcp], &["fio"], fio);
    add("a_5_gib_file_stays_sparse", &both, &[], sparse_file);
    add("a_directory_has_100000_entries", &[Server::LOCAL], &[], large_directory);
    add("names_need_not_be_utf8", &[Server::Rdma(Setting::Ipv6), Server::Diod], &[], odd_names);
    add("open_files_outlive_their_names", &both, &[], nameless_files);
    add("random_calls_match_a_local_directory", &both, &["python3"], random_calls);
    add("no_call_reaches_a_file_that_it_did_not_name", &both, &["python3"], second_actor);
    add("replacements_and_appends_stay_whole", &both, &["python3"], races);
    add("two_mounts_share_locks_and_data", &[Server::LOCAL], &["python3"], two_mounts);
    suite.add("ninep_client::small_queues_and_lost_packets", &needs(&["fio"]), || {
        let options = "--profile minimal --drop 0.002 --reorder 0.002 --seed 1";
        let mut site = Site::with_options(Server::LOCAL, options);
        site.options += " --msize 4096";
        let _mount = site.mount("mnt");
        site.run("fio --name=f --directory=mnt --size=2m --bs=512k --rw=write --verify=crc32c");
    });
    suite.add(
        "ninep_client::linux_serves_our_mount_and_cp",
        &needs(&["diod", "cc", &Linux::image()]),
        linux,
    );
}

fn git(site: &Site) {
    site.run(
        r#"export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=test
        git init -q origin; cd origin
        for round in 1 2 3; do
            mkdir -p d$round/e; for n in $(seq 10); do seq $n $((n * 250)) > d$round/e/$n; done
            head -c 1M /dev/urandom > large; ln -sfn d$round link; chmod +x large
            git add -A; git commit -qm $round
        done
        cd ..; git clone -q --no-local origin mnt/clone; cd mnt/clone
        git checkout -q HEAD~2; git mv d1 moved; git commit -qm moved; git checkout -q -
        git gc -q --aggressive --prune=now; git fsck --full --strict
        test -z "$(git status --porcelain)"
        diff -r -x .git . ../../origin; git -C $export/clone fsck --full"#,
    );
}

fn sqlite(site: &Site) {
    for mode in ["delete", "wal"] {
        let output = site.run(&format!(
            "sqlite3 mnt/{mode}.db 'pragma page_size = 16384; pragma journal_mode = {mode};
                create table t (n, b);
                insert into t select value, randomblob(30) from generate_series(1, 20000);
                create index i on t (b); begin; delete from t; rollback;
                delete from t where n % 2; vacuum'
            for place in mnt $export; do
                sqlite3 $place/{mode}.db 'pragma integrity_check; select count(*), sum(n) from t'
            done"
        ));
        assert_eq!(output, format!("{mode}\n{}", "ok\n10000|100010000\n".repeat(2)));
    }
}

fn fio(site: &Site) {
    site.run(
        "fio --directory=mnt --verify=crc32c --verify_fatal=1 --size=4m \
            --name=in-order --rw=write --bs=1m --size=33m \
            --name=at-random --rw=randwrite --bsrange=1k-256k --numjobs=2 \
            --name=direct --rw=randrw --bs=64k --direct=1 --ioengine=libaio --iodepth=48 \
            --name=mapped --rw=randwrite --bs=16k --ioengine=mmap
        for file in $(ls mnt); do cmp mnt/$file $export/$file; done",
    );
}

fn sparse_file(site: &Site) {
    let output = site.run(
        "truncate -s 5G mnt/sparse
        put() { printf $1 | dd of=mnt/sparse oflag=seek_bytes seek=$2 conv=notrunc status=none; }
        put across $((2**32 - 3)); put end $((5 * 2**30 - 3))
        for file in mnt/sparse $export/sparse; do
            test $(stat -c %b $file) -lt 1000; stat -c %s $file
            tail -c 3 $file; echo
            dd if=$file bs=1M skip=4095 count=2 status=none | tr -d '\\0'; echo
        done",
    );
    assert_eq!(output, "5368709120\nend\nacross\n".repeat(2));
}

fn large_directory(site: &Site) {
    site.run("mkdir mnt/d");
    // Links, because making so many inodes would take most of the time.
    for number in 0..100_000 {
        let name = |number| site.export.join(format!("d/{number:06}"));
        match number % 100 {
            0 => File::create(name(number)).map(drop).unwrap(),
            rest => fs::hard_link(name(number - rest), name(number)).unwrap(),
        }
    }
    site.run(
        "seq -f %06g 0 99999 > expected
        ls mnt/d | cmp - expected
        softrdma 9p ls $options $url/d | cmp - expected
        test $(stat -c %h $(seq -f mnt/d/%06g 0 100 99999) | grep -cx 100) = 1000
        rm mnt/d/0999*; ls mnt/d | cmp - <(head -n 99900 expected)",
    );
    // The kernel now caches 1,000 files. A fid for each would soon meet the server's limit.
    assert!(fs::read_dir(format!("/proc/{}/fd", site.server.id())).unwrap().count() < 200);
}

fn odd_names(site: &Site) {
    site.run(
        r#"long=$(printf '\xe9%.0s' $(seq 255))
        for name in $'\xff\xfe' $'new\nline' ' ' '\' "$long"; do
            mkdir "mnt/$name"; echo text > "mnt/$name/$name"; ln -s "$name" "mnt/$name/link"
            test "$(cat "$export/$name/link")" = text
        done
        diff -r --no-dereference mnt $export; rm -r mnt/*; test -z "$(ls $export)""#,
    );
}

fn nameless_files(site: &Site) {
    let output = site.run(
        "mkdir mnt/d; echo moved > mnt/d/f; echo removed > mnt/g; cp /bin/echo mnt/program
        exec 3< mnt/d/f 4< mnt/g; cd mnt/d
        mv ../d ../e; mv f h; echo other > f; rm ../g
        cat <&3; cat <&4; cat f h; ../program runs",
    );
    assert_eq!(output, "moved\nremoved\nother\nmoved\nruns\n");
}

fn is_diod(site: &Site) -> bool {
    site.options.contains("--aname")
}

fn random_calls(site: &Site) {
    let runs = if is_diod(site) { "4 400 --diod" } else { "12 400" };
    site.run(&format!("mkdir local; {} mnt local {runs}", publish("tests/9p/twins.py")));
}

fn with_second_mount(site: &Site, script: &str, arguments: &str) {
    let mut second = site.mount("second");
    site.run(&format!("{} {arguments}; fusermount3 -u second", publish(script)));
    second.finish();
}

fn second_actor(site: &Site) {
    with_second_mount(site, "tests/9p/identities.py", "mnt $export second local 8 500");
}

fn races(site: &Site) {
    with_second_mount(site, "tests/9p/races.py", "mnt $export second");
}

fn two_mounts(site: &Site) {
    with_second_mount(site, "tests/9p/sharing.py", "mnt second");
}

fn linux() {
    let linux = Linux::up();
    let relay = project_file("tests/linux-peer/recipes/9p-relay.c");
    let relay = compile("9p-relay", &format!("cc {} -lrdmacm -libverbs", relay.display()));
    let (address, export) = (Linux::ADDRESS, "/run/our-client");
    // The guest may be up already, and its view of the host's /tmp is cached.
    let serve = format!(
        "mkdir -m 777 {export}; echo $$ > {export}.pid; exec /host{relay} {address} {export}"
    );
    let mut server = linux.serve(&serve, Listener::Cm(5640));
    // As root, which also mounts without fusermount3.
    let options = format!("--aname {export} --timeout 80");
    let root = |script: &str| root_shell(&linux.host, script);
    root(&format!(
        "mkdir -p tree/d mnt; head -c 600k /dev/urandom > tree/d/large; ln -s d/large tree/link
        softrdma 9p cp {options} tree 9p://{address}/
        test \"$(softrdma 9p ls {options} 9p://{address}/tree | xargs)\" = 'd link'"
    ))
    .finish();
    let digest = |output: String| output[..32].to_owned();
    let stored = digest(linux.start(&format!("md5sum {export}/tree/link")).finish());
    assert_eq!(stored, digest(root("md5sum tree/link").finish()));
    let mut mount = linux.host.root(&format!("softrdma 9p mount {address} mnt {options}"));
    mount.wait_for_output("mounted");
    root(
        "cp -a tree mnt/new; mv mnt/new mnt/second; diff -r tree mnt/tree; diff -r tree mnt/second
        rm -r mnt/*; umount mnt",
    )
    .finish();
    mount.finish();
    linux.start(&format!("kill $(cat {export}.pid); rmdir {export}")).finish();
    server.wait();
}

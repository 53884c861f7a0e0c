//! `9p cp` and `9p ls`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::puppet::{self, Kind};
use super::site::{Server, Site, shell, start};
use crate::harness::{Host, Setting, Suite, wait_until};

pub fn register(suite: &mut Suite) {
    for server in [Server::LOCAL, Server::Rdma(Setting::Veth), Server::Tcp, Server::Diod] {
        let name = format!("ninep_client::cp_takes_a_tree_there_and_back::{}", server.name());
        let needs = if server == Server::Diod { &["diod"][..] } else { &[] };
        suite.add(&name, needs, move || there_and_back(&Site::new(server)));
    }
    suite.add("ninep_client::cp_shows_progress_on_a_terminal", &["script"], progress);
    suite.add("ninep_client::cp_loses_nothing_when_it_fails", &[], failures);
    suite.add("ninep_client::cp_past_the_file_size_limit_leaves_nothing", &[], file_size_limit);
    suite.add("ninep_client::cp_follows_the_local_links_that_it_is_given", &[], named_links);
    suite.add("ninep_client::cp_stays_inside_its_destination", &["prlimit"], bad_servers);
    suite.add("ninep_client::ls_lists_and_escapes", &[], listing);
}

fn there_and_back(site: &Site) {
    site.run(
        r#"mkdir -p tree/empty tree/$(seq -s / 20); cd tree
        head -c 9000001 /dev/urandom > large; : > nothing; echo odd > $'\xff \n'; truncate -s 9M holes
        ln -s /nowhere dangling; ln -s 1 link; touch -d 2001-02-03 large; chmod 500 large 1/2
        cd ..; facts() { (cd $1; find . ! -type l -printf '%p %m %T@\n' | sort); }
        softrdma 9p cp $options tree $url/; softrdma 9p cp -r $options $url/tree back
        for copy in $export/tree back; do
            diff -r --no-dereference tree $copy; cmp <(facts tree) <(facts $copy)
            test $(stat -c %b $copy/holes) -lt 1000
        done
        chmod -R u+w tree back $export
        echo changed > tree/large; softrdma 9p cp $options tree/. $url/tree
        diff -r --no-dereference tree $export/tree
        test "$(softrdma 9p cp $options $url/tree/large /dev/stdout)" = changed"#,
    );
}

fn progress() {
    let output = Site::new(Server::LOCAL).run(
        "head -c 3M /dev/urandom > file
        TERM=xterm script -qec \"stty cols 100; softrdma 9p cp file $url/\" /dev/null < /dev/null",
    );
    assert!(output.contains("/3.00 MiB"), "{output}");
}

fn failures() {
    let site = Site::new(Server::LOCAL);
    let output = site.run(
        "mkdir tree; mkfifo tree/pipe; echo kept > tree/file; echo same > $export/itself
        refused() { if softrdma 9p \"$@\"; then exit 1; fi; }
        refused cp tree $url/; refused cp $url/missing here; refused cp tree other
        refused cp tree/file $url/none/; refused ls 127.0.0.1:9; refused ls $url --msize 100
        softrdma 9p cp $url/itself $export; cat $export/tree/file $export/itself
        mkdir -m 751 $export/d; echo old > large; truncate -s 1T $export/{large,d/large}",
    );
    let expected = [
        "tree/pipe to /tree/pipe: devices, pipes and sockets are not copied",
        "cannot read /missing: No such file",
        "exactly one of FROM and TO",
        "/none/ is not a directory",
        "(port 9, RDMA): nobody listens there",
        "the msize is 100",
        "kept\nsame\n",
    ];
    expected.iter().for_each(|text| assert!(output.contains(text), "{text:?} in {output}"));

    let partial = || site.run("find . -maxdepth 1 -name '.softrdma-*'");
    let mut copy = start(site.host(), &format!("softrdma 9p cp 9p://{}/large .", site.address));
    wait_until("the copy begins", || !partial().is_empty());
    copy.signal(Signal::INT);
    assert!(!copy.wait().success());
    assert_eq!((partial().as_str(), site.run("cat large").as_str()), ("", "old\n"));

    let mut copy = start(site.host(), &format!("softrdma 9p cp 9p://{}/d .", site.address));
    wait_until("the copy begins", || site.host().directory().join("d/large").exists());
    copy.signal(Signal::INT);
    assert!(!copy.wait().success());
    assert_eq!(site.run("ls -A d; stat -c %a d"), "751\n");
}

/// Over TCP, since the limit would refuse the device's own files first.
fn file_size_limit() {
    let output = Site::new(Server::Tcp).run(
        "seq 9999 > $export/long; mkdir here
        (ulimit -f 8; ! softrdma 9p cp $options $url/long here); rmdir here",
    );
    assert!(output.contains("File too large"), "{output}");
}

/// `in` and `out` are like /dev/stdin and /dev/stdout, which root could replace.
fn named_links() {
    let output = Site::new(Server::LOCAL).run(
        r#"ln -s /proc/self/fd/0 in; ln -s /proc/self/fd/1 out; ln -s nowhere dangling
        echo text > $export/file; ln -s file $export/link
        refused() { if softrdma 9p cp "$@" 2> /dev/null; then exit 1; fi; }
        echo before > log; { softrdma 9p cp $url/file out; echo after; } >> log
        refused $url/link out | cat; refused $url/file dangling; readlink out dangling
        refused in $url/file < <(echo piped); cat $export/file
        ln -s log latest; softrdma 9p cp latest $url/; cat $export/latest"#,
    );
    assert_eq!(output, "/proc/self/fd/1\nnowhere\ntext\nbefore\ntext\nafter\n");
}

fn bad_servers() {
    let host = Host::loopback_only();
    shell(&host, "mkdir outside; echo kept > outside/file").finish();
    let outside = host.directory().join("outside");
    let link = |name| Kind::Link(outside.join(name).display().to_string());
    let absolute = &*outside.join("file").display().to_string().leak();
    let (file, directory) = (Kind::File(0o6755), Kind::Directory(vec!["file"]));
    let cases = [
        (vec!["../outside/file"], vec![("file", file.clone())], Some("is no file name")),
        (vec![absolute], vec![("file", file.clone())], Some("is no file name")),
        (vec!["", "file"], vec![], Some("is no file name")),
        (vec![".."; 9], vec![("..", directory.clone())], Some("lists itself")),
        (vec!["d"], vec![("d", Kind::Directory(vec!["d", "d"]))], Some("more than 256 deep")),
        (
            vec!["x"; 2],
            vec![("x", link("")), ("x", directory), ("file", file.clone())],
            Some("exists"),
        ),
        (vec!["x"; 2], vec![("x", link("file")), ("x", file)], None),
    ];
    for (number, (names, mut tree, complaint)) in cases.into_iter().enumerate() {
        tree.push(("", Kind::Directory(names)));
        puppet::serve(&host, tree);
        let copy = format!("softrdma 9p cp {}/ copy{number}", puppet::URL);
        let mut copy = start(&host, &format!("prlimit --data={} {copy}", 64 << 20));
        assert_eq!(copy.wait().success(), complaint.is_none(), "case {number}");
        assert!(copy.output().contains(complaint.unwrap_or("")), "case {number}");
        assert_eq!(shell(&host, "ls -A outside; cat outside/file").finish(), "file\nkept\n");
    }
    let replaced = fs::symlink_metadata(host.directory().join("copy6/x")).unwrap();
    assert_eq!(replaced.permissions().mode(), libc::S_IFREG | 0o755);
}

fn listing() {
    let output = Site::new(Server::LOCAL).run(
        r"cd $export; mkdir d; cd d; echo text > b; ln -s $'\e[2J' a; : > $'c\xff'; chmod 640 b c*
        touch -hd 2001-02-03T04:05:06.7Z *
        softrdma 9p ls $url/d; softrdma 9p ls -l $url/d | tr -s ' ' | cut -d ' ' -f 1,2,5-
        softrdma 9p ls ${url#9p://}/d/b",
    );
    let expected = r#"a
b
"c\xFF"
lrwxrwxrwx 1 4 2001-02-03T04:05:06Z a -> "\u{1b}[2J"
-rw-r----- 1 5 2001-02-03T04:05:06Z b
-rw-r----- 1 0 2001-02-03T04:05:06Z "c\xFF"
/d/b
"#;
    assert_eq!(output, expected);
}

//! Whose the files are when the server, the mount and the programs run as different users.

use super::site::{mount, needs, root_shell, shell};
use crate::harness::{Host, Process, ROOT, Suite};
use crate::ninep_server::ready;

const ADDRESS: &str = "127.0.0.1";

pub fn register(suite: &mut Suite) {
    let mut add = |name: &str, programs: &[&str], test: fn()| {
        suite.add(
            &format!("ninep_client::owners::{name}"),
            &needs(&[programs, &[ROOT]].concat()),
            test,
        );
    };
    add("the_servers_files_are_the_mounting_users", &["git", "rsync"], mapped_owners);
    add("a_users_own_file_stays_theirs", &[], own_file);
    add("other_users_get_what_the_modes_allow", &[], other_users);
    add("a_root_server_can_act_as_its_client", &[], acting_as_the_client);
}

fn as_user(id: u32) -> String {
    format!("setpriv --reuid {id} --regid {id} --clear-groups")
}

/// A server of user 1234.
fn serve(host: &Host) -> Process {
    root_shell(host, "install -d -o 1234 -g 1234 export").finish();
    ready(host.root(&format!("{} softrdma 9p serve export", as_user(1234))))
}

fn mapped_owners() {
    let host = Host::loopback_only();
    let _server = serve(&host);
    let _mounts = [mount(&host, ADDRESS, "mnt"), mount(&host, "127.0.0.1 --raw-owners", "raw")];
    let script = "export GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=test
        mkdir tree; echo text > tree/file; ln -s file tree/link; mkfifo -m 640 tree/fifo
        cp -a tree mnt/copied; rsync -a tree/ mnt/synced; tar -c tree | tar -C mnt -x --same-owner
        git init -q mnt/git; git -C mnt/git commit -q --allow-empty -m one
        chown $(id -u):$(id -g) mnt/tree/file; ! chown 77 mnt/tree/file 2> /dev/null || exit 1
        for copy in mnt/{copied,synced,tree} raw/tree export/tree; do stat -c '%u:%g %a' $copy/fifo; done
        mkfifo -m 200 mnt/fifo; ! timeout 60 cat mnt/fifo";
    let expected = "65534:65534 640\n".repeat(3) + &"1234:1234 640\n".repeat(2);
    assert_eq!(shell(&host, script).finish(), expected + "cat: mnt/fifo: Permission denied\n");
}

fn own_file() {
    let host = Host::loopback_only();
    root_shell(&host, "mkdir export; install -o 65534 -g 65534 /dev/null export/file").finish();
    let _server = ready(host.root("softrdma 9p serve export"));
    let _mount = mount(&host, ADDRESS, "mnt");
    let output = shell(&host, "chown 65534:65534 mnt/file; stat -c %u:%g export/file").finish();
    assert_eq!(output, "65534:65534\n");
}

fn other_users() {
    let host = Host::loopback_only();
    let _server = serve(&host);
    let other = as_user(4321);
    let script = format!(
        "mkdir alone shared
        softrdma 9p mount {ADDRESS} alone --background
        softrdma 9p mount {ADDRESS} shared --background --allow-other
        echo public > shared/public; (umask 77; echo private > shared/private)
        for file in alone/public shared/public shared/private; do {other} cat $file || true; done
        {other} rm -f shared/public || umount alone shared"
    );
    let expected = "cat: alone/public: Permission denied\npublic\n\
                    cat: shared/private: Permission denied\n\
                    rm: cannot remove 'shared/public': Permission denied\n";
    assert_eq!(root_shell(&host, &script).finish(), expected);
}

fn acting_as_the_client() {
    let host = Host::loopback_only();
    root_shell(
        &host,
        "install -d -m 777 export; echo text > file; install -m 600 file export/secret",
    )
    .finish();
    let _server = ready(host.root("softrdma 9p serve export --act-as-client"));
    let (user, url) = (as_user(1234), format!("9p://{ADDRESS}"));
    let script = format!(
        "mkdir -m 755 tree; cp file tree
        {user} softrdma 9p cp tree {url}/; {user} softrdma 9p cp file {url}/tree/more
        softrdma 9p cp file {url}/roots
        setpriv --reuid 27 softrdma 9p cp file {url}/no_member_of_sudo
        stat -c %u:%g export/tree export/tree/more export/roots export/no_member_of_sudo
        ! softrdma 9p cp file {url}/tree/refused && ! softrdma 9p cp {url}/secret stolen"
    );
    let output = root_shell(&host, &script).finish();
    assert!(output.starts_with("1234:1234\n1234:1234\n65534:65534\n27:65534\n"), "{output}");
    assert_eq!(output.matches("Permission denied").count(), 2, "{output}");
}

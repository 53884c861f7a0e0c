use super::*;

const ROOT: INodeNo = INodeNo::ROOT;

fn file(path: u64) -> Attributes {
    let qid = Qid { path, ..Qid::default() };
    Attributes { qid, mode: libc::S_IFREG, links: 2, ..Attributes::default() }
}

fn directory(path: u64) -> Attributes {
    Attributes { mode: libc::S_IFDIR, ..file(path) }
}

fn place(parent: INodeNo, name: &str) -> Place {
    (parent, name.into())
}

fn path(nodes: &Nodes, inode: INodeNo, now: Instant) -> Option<String> {
    let Route { origin, steps } = nodes.route(inode, now);
    let names: Vec<_> = steps.into_iter().map(|step| step.place.1).collect();
    (origin == ROOT).then(|| String::from_utf8(names.join(&b'/')).unwrap())
}

#[test]
fn routes_follow_our_renames_and_take_the_one_cached_link() {
    let (mut nodes, now) = (Nodes::new(directory(2)), Instant::now());
    let (d, _) = nodes.enter(place(ROOT, "d"), directory(10), None, now);
    let (f, _) = nodes.enter(place(d, "f"), file(11), None, now);
    assert_eq!(nodes.enter(place(ROOT, "link"), file(11), Some(f), now), (f, false));
    nodes.rename(&place(ROOT, "d"), place(ROOT, "e"), now);
    assert_eq!(path(&nodes, f, now).unwrap(), "e/f");
    nodes.remove(&place(d, "f"), now);
    assert_eq!(path(&nodes, f, now).unwrap(), "link");
    nodes.forget(f, 2);
    nodes.forget(d, 1);
    assert_eq!((nodes.nodes.len(), nodes.by_place.len(), nodes.by_file.len()), (1, 0, 0));
}

#[test]
fn a_reused_inode_number_gets_a_node_of_its_own() {
    let (mut nodes, start) = (Nodes::new(directory(2)), Instant::now());
    let (old, _) = nodes.enter(place(ROOT, "old"), directory(10), None, start);
    let later = start + NAME_LIFETIME;
    nodes.lose(&place(ROOT, "old"), later);
    let (new, _) = nodes.enter(place(ROOT, "new"), directory(10), None, later);
    assert_eq!([old, new].map(|it| path(&nodes, it, later)), [None, Some("new".into())]);
}

#[test]
fn a_generation_lets_a_renamed_directory_keep_its_node_once_its_old_name_has_expired() {
    let known = Attributes { valid: AttributeMask::GENERATION, generation: 7, ..directory(10) };
    for (delay, keeps_node) in [(CACHE_TIME, false), (NAME_LIFETIME, true)] {
        let (mut nodes, start) = (Nodes::new(directory(2)), Instant::now());
        let (old, _) = nodes.enter(place(ROOT, "old"), known, None, start);
        nodes.lose(&place(ROOT, "old"), start + delay);
        assert_eq!(nodes.is_ambiguous(old, start + delay), !keeps_node);
        let (new, _) = nodes.enter(place(ROOT, "new"), known, None, start + delay);
        assert_eq!(new == old, keeps_node);
        assert!(!nodes.is_ambiguous(old, start + NAME_LIFETIME));
    }
}

#[test]
fn a_replaced_name_is_not_cached_for_a_while() {
    let (mut nodes, start) = (Nodes::new(directory(2)), Instant::now());
    let name = place(ROOT, "f");
    let (old, _) = nodes.enter(name.clone(), file(10), None, start);
    let (new, may_cache) = nodes.enter(name.clone(), file(11), None, start);
    assert!(!may_cache);
    assert_eq!([old, new].map(|it| nodes.just_looked_up(it, start)), [None, Some(&name)]);
    assert_eq!(nodes.just_looked_up(new, start + CACHE_TIME), None);
    assert_eq!(nodes.enter(name, file(11), None, start + VOLATILE_TIME), (new, true));
}

#[test]
fn a_directory_inside_itself_has_no_path() {
    let (mut nodes, start) = (Nodes::new(directory(2)), Instant::now());
    let (d, _) = nodes.enter(place(ROOT, "d"), directory(10), None, start);
    let later = start + NAME_LIFETIME;
    nodes.lose(&place(ROOT, "d"), later);
    assert_eq!(nodes.enter(place(d, "again"), directory(10), Some(d), later).0, d);
    assert_eq!(path(&nodes, d, later), None);
}

#[test]
fn only_the_root_is_1_and_nothing_is_0() {
    for root in 0..3 {
        let nodes = Nodes::new(directory(root));
        let numbers = [0, 1, 2].map(|path| nodes.number(file(path).qid).0);
        assert_eq!(numbers.iter().position(|number| *number == 1), Some(root as usize));
        assert!(!numbers.contains(&0) && numbers[0] != numbers[1] && numbers[1] != numbers[2]);
    }
}

//! Which paths are in the view. It has no links to directories, so `..` can be worked out here.

const ANY: &[u8] = b"*";
const ROOTS: [&[&[u8]]; 4] = [
    &[b"sys", b"class", b"infiniband"],
    &[b"sys", b"class", b"infiniband_verbs"],
    &[b"sys", b"class", b"net", ANY, b"device", b"infiniband"],
    &[b"dev", b"infiniband"],
];

/// The first part of a path: from one of the view's roots to its end, or to where it leaves.
#[derive(Debug, PartialEq)]
pub struct Visit<'a> {
    /// That part as it was written.
    pub written: &'a [u8],
    /// Where it leads, without `.`, `..` or doubled slashes.
    pub normal: Vec<u8>,
    /// If `..` led out of the view: the rest, which goes on from `normal`.
    pub beyond: Option<&'a [u8]>,
}

/// Allocates nothing.
#[inline]
pub fn enters_view(path: &[u8]) -> bool {
    root_depth(path).is_some()
}

pub fn visit(path: &[u8]) -> Option<Visit<'_>> {
    let root_depth = root_depth(path)?;
    let mut stack = Vec::new();
    let mut left_at = None;
    for (name, end) in names(path) {
        if name != b".." {
            stack.push(name);
        } else if stack.pop().is_some() && stack.len() < root_depth {
            left_at = Some(end);
            break;
        }
    }
    let (written, rest) = path.split_at(left_at.unwrap_or(path.len()));
    let normal = stack.iter().flat_map(|name| [b"/", *name]).flatten().copied().collect();
    Some(Visit { written, normal, beyond: left_at.map(|_| rest) })
}

#[inline]
fn root_depth(path: &[u8]) -> Option<usize> {
    if !matches!(path, [b'/', b's' | b'd' | b'/' | b'.', ..]) {
        return None;
    }
    ROOTS.into_iter().find(|root| begins_with(path, root)).map(<[_]>::len)
}

#[inline]
fn begins_with(path: &[u8], start: &[&[u8]]) -> bool {
    let mut names = names(path).map(|(name, _)| name);
    start.iter().all(|wanted| {
        names.next().is_some_and(|name| name == *wanted || *wanted == ANY && name != b"..")
    })
}

#[inline]
pub fn is_root_name(name: &[u8]) -> bool {
    ROOTS.iter().any(|root| root.last() == Some(&name))
}

/// The names of the roots that lie right in this directory.
#[cfg_attr(test, expect(dead_code))]
pub fn roots_in(directory: &[u8]) -> impl Iterator<Item = &'static [u8]> {
    let roots = ROOTS.into_iter().filter_map(<[_]>::split_last);
    roots
        .filter(|(_, parent)| {
            begins_with(directory, parent) && names(directory).count() == parent.len()
        })
        .map(|(name, _)| *name)
}

/// Each name that goes somewhere, with the offset of its end.
pub fn names(path: &[u8]) -> impl Iterator<Item = (&[u8], usize)> + Clone {
    let with_end = |start: &mut usize, name| {
        let end = *start + <[u8]>::len(name);
        *start = end + 1;
        Some((name, end))
    };
    path.split(|byte| *byte == b'/')
        .scan(0, with_end)
        .filter(|(name, _)| !matches!(*name, b"" | b"."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visited(path: &str) -> (&str, String, Option<&str>) {
        let Visit { written, normal, beyond } = visit(path.as_bytes()).unwrap();
        let text = |bytes| str::from_utf8(bytes).unwrap();
        (text(written), String::from_utf8(normal).unwrap(), beyond.map(text))
    }

    #[test]
    fn lookalikes_are_not_in_the_view() {
        for path in [
            "",
            "/",
            "/sys/class",
            "/sys/class/infiniband_mad",
            "/dev/infinibandx/y",
            "dev/infiniband",
            "./dev/infiniband",
            "/srv/dev/infiniband",
            "/dev/../infiniband",
        ] {
            assert!(!enters_view(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn spelling_does_not_matter_inside() {
        let path = "//sys/./class//infiniband/soft0/ports/../device/.//";
        assert_eq!(visited(path), (path, "/sys/class/infiniband/soft0/device".into(), None));
    }

    #[test]
    fn dot_dot_leads_back_out() {
        assert_eq!(
            visited("/sys/class/infiniband/soft0/../../net/../x"),
            ("/sys/class/infiniband/soft0/../..", "/sys/class".into(), Some("/net/../x"))
        );
        assert_eq!(visited("/dev/infiniband/.."), ("/dev/infiniband/..", "/dev".into(), Some("")));
    }
}

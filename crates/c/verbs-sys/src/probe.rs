//! Has the C compiler check our declarations against rdma-core's headers.

use std::io::Write;
use std::process::{Command, Stdio};

/// Where later releases of rdma-core add fields.
#[derive(Clone, Copy, PartialEq)]
pub enum Growth {
    Fixed,
    GrowsAtEnd,
    GrowsAtFront,
}

pub struct Layout {
    pub name: &'static str,
    pub size: usize,
    pub growth: Growth,
    /// Name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
    /// Path and offset.
    pub members: &'static [(&'static str, usize)],
}

pub type Constant = (&'static str, i64);

impl Layout {
    fn claims(&self) -> Vec<String> {
        let (name, size) = (self.name, self.size);
        let relation = if self.growth == Growth::Fixed { "==" } else { ">=" };
        let mut claims = vec![format!("sizeof(struct {name}) {relation} {size}")];
        let mut offsets = self.members.to_vec();
        for &(field, offset, size) in self.fields {
            claims.push(format!("sizeof(((struct {name} *)0)->{field}) == {size}"));
            offsets.push((field, offset));
        }
        claims.extend(offsets.iter().map(|(field, offset)| {
            let theirs = format!("offsetof(struct {name}, {field})");
            match self.growth {
                Growth::GrowsAtFront => {
                    format!("sizeof(struct {name}) - {theirs} == {}", size - offset)
                }
                _ => format!("{theirs} == {offset}"),
            }
        }));
        claims
    }
}

/// Gives the compiler's complaints if `header` disagrees with any of the declarations.
pub fn check(header: &str, layouts: &[&[Layout]], constants: &[&[Constant]]) -> Result<(), String> {
    let layouts = layouts.iter().copied().flatten().flat_map(Layout::claims);
    let values = constants.concat().into_iter().map(|(name, value)| format!("{name} == {value}"));
    let mut source = format!("#include <stddef.h>\n#include <{header}>\n");
    source.extend(
        layouts.chain(values).map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n")),
    );
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-x", "c", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

//! The file of `--config`.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::Deserialize;
use softrdma_iscsi::Name;
use softrdma_iscsi::secrets::Secrets;
use softrdma_iser_target::Access;
use softrdma_scsi::Format;
use toml::Spanned;

use super::plan::{self, DiskPlan, Plan, TargetPlan};

const MAX_LENGTH: u64 = 4 << 20;
const MAX_TARGETS: usize = 256;
/// QEMU passes no more on to a guest.
const MAX_SERIAL: usize = 36;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    listen: Option<Spanned<Strings>>,
    #[serde(default)]
    target: Vec<Spanned<Target>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    name: Spanned<String>,
    allow: Option<Spanned<Strings>>,
    secrets: Option<Spanned<PathBuf>>,
    #[serde(default)]
    disk: Vec<Disk>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Disk {
    path: Spanned<PathBuf>,
    lun: Option<Spanned<Scalar>>,
    #[serde(default)]
    read_only: bool,
    block_size: Option<Spanned<Scalar>>,
    serial: Option<Spanned<String>>,
    format: Option<Spanned<String>>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, or a list of strings")]
enum Strings {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a whole number")]
enum Scalar {
    Number(i64),
    Text(String),
}

struct Reader<'a> {
    path: &'a Path,
    /// The offset of each line's end.
    line_ends: Vec<usize>,
    /// The file that has each serial number.
    serials: HashMap<String, PathBuf>,
}

pub fn read(path: &Path) -> Result<Plan> {
    let text = softrdma_os::read_text(path, MAX_LENGTH)
        .with_context(|| format!("cannot read {path:?}"))?;
    let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
    let mut reader = Reader { path, line_ends, serials: HashMap::new() };
    let document = toml::from_str(&text)
        .map_err(|error| reader.error(error.span().unwrap_or_default(), error.message().trim()))?;
    reader.plan(document)
}

impl Reader<'_> {
    fn plan(&mut self, document: Document) -> Result<Plan> {
        let listen = self.each(document.listen, |it| plan::portal(Some(it)))?;
        // A file that is empty because it is being written must not take every disk away.
        ensure!(!document.target.is_empty(), "{:?} has no [[target]]", self.path);
        let mut targets = Vec::<TargetPlan>::new();
        for target in document.target {
            let (span, target) = (target.span(), self.target(target.into_inner())?);
            if targets.len() == MAX_TARGETS {
                return Err(self.error(span, format!("there can be at most {MAX_TARGETS} targets")));
            }
            if targets.iter().any(|earlier| earlier.name == target.name) {
                return Err(self.error(span, format!("there is already a target {}", target.name)));
            }
            targets.push(target);
        }
        let secrets: Vec<_> = targets.iter().flat_map(|it| &it.access.secrets).collect();
        Secrets::check_together(&secrets).context("two files of secrets do not go together")?;
        Ok(Plan { listen, targets })
    }

    fn target(&mut self, target: Target) -> Result<TargetPlan> {
        let name = self.value(target.name, |name| name.trim().parse::<Name>())?;
        if let Some(list) = &target.allow
            && matches!(list.get_ref(), Strings::Many(entries) if entries.is_empty())
        {
            let advice =
                "an empty allow list could mean nobody or everybody: to admit all, leave it out";
            return Err(self.error(list.span(), advice));
        }
        let allowed = self.each(target.allow, plan::allowed)?;
        let secrets = self.optional(target.secrets, |path| plan::secrets(&self.beside(&path)))?;
        let mut luns = HashSet::new();
        let disks = target.disk.into_iter().map(|disk| self.disk(disk, &mut luns));
        Ok(TargetPlan {
            name,
            access: Access { secrets, allowed },
            disks: disks.collect::<Result<_>>()?,
        })
    }

    fn disk(&mut self, disk: Disk, luns: &mut HashSet<u8>) -> Result<DiskPlan> {
        let path = self.beside(disk.path.get_ref());
        let lun = self.optional(disk.lun, |lun| match lun.into_text().trim().parse() {
            Ok(lun) if luns.insert(lun) => Ok(lun),
            Ok(_) => Err("another disk of this target has that LUN"),
            Err(_) => Err("a LUN is a number from 0 to 255"),
        })?;
        let format =
            self.optional(disk.format, |format| match format.trim().eq_ignore_ascii_case("raw") {
                true => Ok(Format::Raw),
                false => Err("the only format is \"raw\""),
            })?;
        let serial = self.optional(disk.serial, |serial| {
            let is_plain = serial.bytes().all(|byte| byte.is_ascii_graphic());
            if !is_plain || !(1..=MAX_SERIAL).contains(&serial.len()) {
                return Err(format!(
                    "a serial number has 1 to {MAX_SERIAL} ASCII characters, and no space"
                ));
            }
            match self.serials.get(&serial).filter(|other| **other != path) {
                // Initiators would take the two for paths to one disk.
                Some(other) => Err(format!("{other:?} already has that serial number")),
                None => Ok(serial),
            }
        })?;
        self.serials.extend(serial.iter().map(|serial| (serial.clone(), path.clone())));
        Ok(DiskPlan {
            origin: Some(self.place(disk.path.span())),
            path,
            lun,
            format: format.unwrap_or(Format::Probe),
            read_only: disk.read_only,
            block_size: self.optional(disk.block_size, |it| plan::block_size(&it.into_text()))?,
            serial,
        })
    }

    fn beside(&self, path: &Path) -> PathBuf {
        self.path.parent().unwrap_or(self.path).join(path)
    }

    fn value<T, U, E: Display>(
        &self,
        value: Spanned<T>,
        parse: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<U> {
        let span = value.span();
        parse(value.into_inner()).map_err(|error| self.error(span, error))
    }

    fn optional<T, U, E: Display>(
        &self,
        value: Option<Spanned<T>>,
        parse: impl FnOnce(T) -> Result<U, E>,
    ) -> Result<Option<U>> {
        value.map(|value| self.value(value, parse)).transpose()
    }

    fn each<U, E: Display>(
        &self,
        list: Option<Spanned<Strings>>,
        parse: impl Fn(&str) -> Result<U, E>,
    ) -> Result<Vec<U>> {
        let parse = |text: &String| parse(text).map_err(|error| format!("{text:?}: {error:#}"));
        let parsed = self.optional(list, |list| match list {
            Strings::One(text) => parse(&text).map(|it| vec![it]),
            Strings::Many(texts) => texts.iter().map(parse).collect(),
        });
        Ok(parsed?.unwrap_or_default())
    }

    fn place(&self, span: Range<usize>) -> String {
        let line = 1 + self.line_ends.partition_point(|end| *end < span.start);
        format!("{:?}, line {line}", self.path)
    }

    /// The message may quote a key, which can hold any character.
    fn error(&self, span: Range<usize>, message: impl Display) -> Error {
        anyhow!("{}: {}", self.place(span), format!("{message:#}").replace(char::is_control, " "))
    }
}

impl Scalar {
    fn into_text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text,
        }
    }
}

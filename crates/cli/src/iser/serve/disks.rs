//! Opens the disks of a plan and gives them LUNs. What is served already stays as it is.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use softrdma_iscsi::Name;
use softrdma_iser_target::TargetConfig;
use softrdma_scsi::{Disk, Image, TargetError};

use super::plan::{DiskPlan, Plan, TargetPlan};

#[derive(Default)]
pub struct Disks {
    open: BTreeMap<Place, Open>,
    /// The file that each LUN has last had. An initiator may still take the LUN for that disk.
    history: HashMap<Place, PathBuf>,
}

/// A target and a LUN.
type Place = (Name, u8);

/// A device and an inode.
type FileId = (u64, u64);

struct Open {
    target: Name,
    lun: u8,
    plan: DiskPlan,
    file: Option<FileId>,
    disk: Disk,
}

impl Disks {
    /// Gives the disks that follow these, and the targets that have them.
    pub fn open(&self, plan: &Plan) -> Result<(Self, Vec<TargetConfig>)> {
        let mut unclaimed = HashMap::<&Path, Vec<&Open>>::new();
        for old in self.open.values() {
            unclaimed.entry(&old.plan.path).or_default().push(old);
        }
        let mut claim = |path: &Path, target: Option<&Name>| {
            let same_file = unclaimed.get_mut(path)?;
            let index =
                same_file.iter().position(|old| target.is_none_or(|it| *it == old.target))?;
            Some(same_file.remove(index))
        };
        let mut staying = Vec::new();
        for TargetPlan { name, disks, .. } in &plan.targets {
            staying
                .push(disks.iter().map(|disk| claim(&disk.path, Some(name))).collect::<Vec<_>>());
        }

        let mut next = Self { open: BTreeMap::new(), history: self.history.clone() };
        let mut targets = Vec::new();
        for (target, staying) in plan.targets.iter().zip(staying) {
            let mut disks = BTreeMap::new();
            for ((plan, stays), lun) in
                target.disks.iter().zip(&staying).zip(self.number(target, &staying)?)
            {
                let old = stays.or_else(|| claim(&plan.path, None));
                let file = old.map_or_else(|| file_id(&plan.path), |old| old.file);
                let disk = self.check_vacant(&target.name, lun, plan).and_then(|()| match old {
                    Some(old) => keep(old, plan),
                    None => open(plan),
                });
                let disk =
                    plan.origin.iter().fold(disk, |disk, origin| disk.context(origin.clone()))?;
                disks.insert(lun, disk.clone());
                let place = (target.name.clone(), lun);
                next.history.insert(place.clone(), plan.path.clone());
                next.open.insert(
                    place,
                    Open { target: target.name.clone(), lun, plan: plan.clone(), file, disk },
                );
            }
            targets.push(TargetConfig {
                name: target.name.clone(),
                access: target.access.clone(),
                disks,
            });
        }
        Ok((next, targets))
    }

    /// An initiator that is writing to a LUN would go on, into the other disk.
    fn check_vacant(&self, target: &Name, lun: u8, plan: &DiskPlan) -> Result<()> {
        let holder = self.open.get(&(target.clone(), lun));
        match holder.map(|it| &it.plan.path).filter(|path| **path != plan.path) {
            Some(path) => {
                bail!("LUN {lun} is in use for {path:?}: remove that disk and reload first")
            }
            None => Ok(()),
        }
    }

    /// A disk without a `lun` keeps the one that it has, or gets the lowest that no other has had.
    fn number(&self, target: &TargetPlan, staying: &[Option<&Open>]) -> Result<Vec<u8>> {
        let stated: Vec<_> = target.disks.iter().map(|disk| disk.lun).collect();
        let mut luns = stated.clone();
        for (lun, old) in luns.iter_mut().zip(staying) {
            *lun = lun.or(old.map(|old| old.lun).filter(|old| !stated.contains(&Some(*old))));
        }
        let mut at_start = (0..=u8::MAX).filter(|lun| !stated.contains(&Some(*lun)));
        for (index, disk) in target.disks.iter().enumerate().filter(|(_, disk)| disk.lun.is_none())
        {
            let is_free = |lun: &u8| {
                let last = self.history.get(&(target.name.clone(), *lun));
                !luns.contains(&Some(*lun)) && last.is_none_or(|path| *path == disk.path)
            };
            let lun = luns[index].or_else(|| (0..=u8::MAX).find(is_free));
            let lun = *luns[index].insert(lun.ok_or(TargetError::TooManyDisks)?);
            if let Some(origin) = &disk.origin
                && at_start.next() != Some(lun)
            {
                tracing::warn!(
                    "{origin}: add `lun = {lun}`, or this disk gets another LUN at the next start"
                );
            }
        }
        Ok(luns.into_iter().flatten().collect())
    }
}

fn keep(old: &Open, plan: &DiskPlan) -> Result<Disk> {
    let settings = |it: &DiskPlan| (it.read_only, it.block_size, it.serial.clone());
    ensure!(
        settings(&old.plan) == settings(plan),
        "{:?} is being served with other settings: remove it, reload, and add it again",
        plan.path
    );
    ensure!(
        file_id(&plan.path).is_none_or(|now| Some(now) == old.file),
        "{:?} is no longer the file that is being served: remove it, reload, and add it again",
        plan.path
    );
    Ok(old.disk.clone())
}

fn file_id(path: &Path) -> Option<FileId> {
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

fn open(plan: &DiskPlan) -> Result<Disk> {
    let mut image = Image::open(&plan.path, plan.read_only, plan.format)?;
    if let Some(size) = plan.block_size {
        image =
            image.with_block_size(size).with_context(|| format!("cannot serve {:?}", plan.path))?;
    }
    Ok(Disk::new(Box::new(image.with_serial(plan.serial.clone())))?)
}

//! Talos's rules for laying a patch over a document.

use std::collections::BTreeMap;

use poolwright_sdk::flavour::*;

use crate::schema::{KEYED, VERIFICATION_RULES, is_replaced};

const DIRECTIVE: &str = "$patch";

/// `minor` is the version of Talos whose rules apply.
pub fn merge(ours: &mut Tree, theirs: &Tree, path: &str, minor: u32) -> Result<(), String> {
    match (ours, theirs) {
        (ours, _) if is_replaced(path, minor) => *ours = fresh(theirs, path)?,
        // A flag may have several values, and those of a patch take the place of any before.
        (ours, Tree::List(_)) | (ours @ Tree::List(_), _) if path.contains(".extraArgs.") => {
            *ours = theirs.clone();
        }
        (Tree::Map(ours), Tree::Map(theirs)) => merge_maps(ours, theirs, path, minor)?,
        (Tree::List(ours), Tree::List(theirs)) => merge_lists(ours, theirs, path, minor)?,
        (Tree::Map(_), _) => return Err(format!("`{path}` must be a map")),
        (Tree::List(_), _) => return Err(format!("`{path}` must be a list")),
        (_, Tree::Map(_) | Tree::List(_)) => return Err(format!("`{path}` must be one value")),
        // Talos cannot tell these from a key that the patch leaves out.
        _ if *theirs == tree!("") || *theirs == tree!(0) => {}
        (ours, _) => *ours = theirs.clone(),
    }
    Ok(())
}

fn merge_maps(
    ours: &mut BTreeMap<String, Tree>,
    theirs: &BTreeMap<String, Tree>,
    parent: &str,
    minor: u32,
) -> Result<(), String> {
    for (key, value) in theirs {
        let path = if parent.is_empty() { key.clone() } else { format!("{parent}.{key}") };
        if key == DIRECTIVE {
            return Err(format!("`{path}` can only be `delete`"));
        }
        if is_deletion(value) {
            ours.remove(key);
        } else if let Some(existing) = ours.get_mut(key) {
            merge(existing, value, &path, minor)?;
        } else {
            ours.insert(key.clone(), fresh(value, &path)?);
        }
    }
    Ok(())
}

fn merge_lists(
    ours: &mut Vec<Tree>,
    theirs: &[Tree],
    path: &str,
    minor: u32,
) -> Result<(), String> {
    let (deletions, additions): (Vec<_>, Vec<_>) =
        theirs.iter().partition(|item| is_deletion(item));
    for deletion in deletions {
        let selector: Vec<_> = fields(deletion).filter(|(key, _)| *key != DIRECTIVE).collect();
        let selected = |item: &Tree| {
            !selector.is_empty()
                && selector.iter().all(|(key, value)| item.get(&[key]) == Some(value))
        };
        let position = ours.iter().position(selected);
        ours.remove(position.ok_or_else(|| format!("`{path}` has no such item to delete"))?);
    }
    let keys = KEYED.iter().find(|(list, _)| *list == path).map_or(&[][..], |(_, keys)| keys);
    for addition in additions {
        let identity = keys.iter().find_map(|key| Some((key, addition.get(&[key])?)));
        let existing = identity
            .and_then(|(key, value)| ours.iter_mut().find(|item| item.get(&[key]) == Some(value)));
        match existing {
            Some(item) if path == VERIFICATION_RULES => *item = fresh(addition, path)?,
            Some(item) => merge(item, addition, path, minor)?,
            None => ours.push(fresh(addition, path)?),
        }
    }
    Ok(())
}

/// A part of a patch that meets nothing in the configuration.
pub fn fresh(tree: &Tree, path: &str) -> Result<Tree, String> {
    if holds_directive(tree) {
        return Err(format!("`{DIRECTIVE}` finds nothing to delete under `{path}`"));
    }
    Ok(tree.clone())
}

fn holds_directive(tree: &Tree) -> bool {
    match tree {
        Tree::List(items) => items.iter().any(holds_directive),
        _ => fields(tree).any(|(key, value)| key == DIRECTIVE || holds_directive(value)),
    }
}

pub fn is_deletion(tree: &Tree) -> bool {
    tree.get(&[DIRECTIVE]) == Some(&tree!("delete"))
}

pub fn fields(tree: &Tree) -> impl Iterator<Item = (&String, &Tree)> {
    match tree {
        Tree::Map(map) => Some(map),
        _ => None,
    }
    .into_iter()
    .flatten()
}

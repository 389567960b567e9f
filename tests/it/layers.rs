//! The shape of the source: modules import one way, but for the few places where the flush calls a feature by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use pretty_assertions::assert_eq;
use regex_lite::Regex;

/// A module may import only those before it.
const LAYERS: [&str; 26] = [
    "error",
    "text",
    "model",
    "net",
    "tab",
    "plan",
    "google",
    "commit",
    "store",
    "baseline",
    "removed",
    "status",
    "flush",
    "load",
    "selection",
    "convert",
    "export",
    "migrate",
    "teardown",
    "pipeline",
    "write_back",
    "sources",
    "finance",
    "config",
    "schedule",
    "doctor",
];

/// These parts of a feature are pure, and call nothing above the layer that imports them.
const EARLY_PARTS: [(&str, &str); 10] = [
    ("flush", "load::room"),
    ("flush", "write_back::columns"),
    ("flush", "write_back::rows"),
    ("flush", "selection::hidden"),
    ("model", "selection::filter"),
    ("model", "selection::exclude"),
    ("flush", "selection::rows"),
    ("flush", "load::old_rows"),
    ("flush", "load::generation"),
    ("flush", "load::mass_delete"),
];

/// The code of each file under `src/FOLDER`, by module path. Comments and unit tests are left out.
fn sources(folder: &str) -> BTreeMap<Vec<String>, String> {
    fn walk(path: &Path, module: Vec<String>, found: &mut BTreeMap<Vec<String>, String>) {
        if path.is_dir() {
            for entry in fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()) {
                let name = entry.file_stem().unwrap().to_str().unwrap().to_owned();
                walk(&entry, module.iter().cloned().chain((name != "mod").then_some(name)).collect(), found);
            }
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines: Vec<_> = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
            found.insert(module, lines.join("\n"));
        }
    }
    let (root, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(folder), BTreeMap::new());
    walk(&if root.is_dir() { root } else { root.with_extension("rs") }, vec![folder.into()], &mut found);
    found.retain(|module, _| !module.iter().any(|name| name.ends_with("tests") || name.ends_with("fuzz")));
    found
}

/// Every path in `code` that starts with `crate` or `super`, made absolute. Braces are opened one level deep.
fn imports(module: &[String], code: &str) -> BTreeSet<Vec<String>> {
    let path = Regex::new(r"\b((?:crate|super)(?:::\w+)*)(?:::\{([^}]*))?").unwrap();
    let mut found = BTreeSet::new();
    for captures in path.captures_iter(code).filter(|captures| captures[0].contains("::")) {
        let mut absolute = module.to_vec();
        for segment in captures[1].split("::") {
            match segment {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                name => absolute.push(name.into()),
            }
        }
        match captures.get(2) {
            None => drop(found.insert(absolute)),
            Some(list) => {
                let names = list.as_str().split(',').filter_map(|item| item.trim().split("::").next());
                found
                    .extend(names.filter(|name| !name.is_empty()).map(|name| [&absolute[..], &[name.into()]].concat()));
            }
        }
    }
    found
}

/// The imports of `layer`'s files from the layers that `is_forbidden` names.
fn forbidden_imports(layer: &str, is_forbidden: impl Fn(&str) -> bool) -> Vec<String> {
    let mut faults = Vec::new();
    for (module, code) in sources(layer) {
        for import in imports(&module, &code).into_iter().filter(|import| is_forbidden(&import[0])) {
            faults.push(format!("{} imports {}", module.join("::"), import.join("::")));
        }
    }
    faults
}

/// The files that are on a circle of imports, or that import one.
fn on_circles(sources: &BTreeMap<Vec<String>, String>) -> Vec<String> {
    let file_of = |path: Vec<String>| {
        (1..=path.len()).rev().map(|len| path[..len].to_vec()).find(|file| sources.contains_key(file))
    };
    let mut needs: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (module, code) in sources {
        // A folder's own file declares its children, and so needs them.
        let children = sources.keys().filter(|other| other.len() == module.len() + 1 && other.starts_with(module));
        let files = imports(module, code).into_iter().filter_map(file_of).chain(children.cloned());
        needs.insert(module.clone(), files.filter(|file| file != module).collect());
    }
    while let Some(leaf) = needs.iter().find(|(_, files)| files.iter().all(|file| !needs.contains_key(file))) {
        needs.remove(&leaf.0.clone());
    }
    needs.into_keys().map(|module| module.join("::")).collect()
}

#[test]
fn no_module_imports_from_a_later_layer() {
    let is_early = |fault: &String| {
        EARLY_PARTS.iter().any(|(layer, part)| fault.starts_with(layer) && fault.contains(&format!(" imports {part}")))
    };
    let upward = LAYERS
        .iter()
        .enumerate()
        .flat_map(|(rank, layer)| forbidden_imports(layer, |name| name == "cli" || LAYERS[rank + 1..].contains(&name)));
    assert_eq!(upward.filter(|fault| !is_early(fault)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn every_module_has_a_layer() {
    let declared = Regex::new(r"(?m)^(?:pub )?mod (\w+);").unwrap();
    let modules: BTreeSet<_> =
        declared.captures_iter(include_str!("../../src/lib.rs")).map(|found| found[1].to_owned()).collect();
    assert_eq!(
        modules,
        LAYERS.into_iter().chain(["cli", "demo", "emulator", "simulation"]).map(String::from).collect()
    );
}

#[test]
fn the_core_does_not_name_stripe() {
    let core = LAYERS.iter().take_while(|layer| **layer != "sources").filter(|layer| **layer != "migrate");
    let naming = core.flat_map(|layer| sources(layer)).filter(|(_, code)| code.to_lowercase().contains("stripe"));
    assert_eq!(naming.map(|(module, _)| module.join("::")).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn the_emulator_shares_no_code_with_the_client() {
    assert_eq!(forbidden_imports("emulator", |name| name != "emulator"), [""; 0]);
    assert_eq!(forbidden_imports("demo", |name| name != "demo"), [""; 0]);
}

#[test]
fn the_planner_and_the_commit_have_no_circles() {
    assert_eq!(["plan", "commit"].map(|layer| on_circles(&sources(layer))).concat(), [""; 0]);
}

#[test]
fn a_circle_is_found() {
    let file = |name: &str, code: &str| (vec!["plan".to_owned(), name.to_owned()], code.to_owned());
    let sources = [file("a", "use super::{b, c};"), file("b", "use crate::plan::a::Thing;"), file("c", "")].into();
    assert_eq!(on_circles(&sources), ["plan::a", "plan::b"]);
}

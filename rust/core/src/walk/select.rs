//! Decides which entries under a root are selected, from its patterns and filters.

use std::path::{Path, PathBuf};

use super::pattern::{MatchState, NameSet, Patterns};

/// A folder to list.
pub struct Root {
    /// Every path that is found begins with this. An empty path is the working folder.
    pub folder: PathBuf,
    /// If there are any, a file must match one, or be inside a folder that does.
    pub patterns: Vec<String>,
    /// A path that is put before each path below the folder when the filters are applied.
    pub filter_prefix: PathBuf,
    /// The include and exclude patterns.
    pub filters: Filters,
    /// What to leave out, although it passes.
    pub bookkeeping: Bookkeeping,
}

/// Conditions on the path below a root. A pattern that matches a folder covers all that is in it.
#[derive(Clone, Default)]
pub struct Filters {
    /// If there are any, a file must match one.
    pub include: Vec<String>,
    /// A file must match none.
    pub exclude: Vec<String>,
}

/// The patterns of single names below a root that are other tools' bookkeeping.
#[derive(Clone, Default)]
pub struct Bookkeeping {
    /// A name that matches one is left out, with all that is in it.
    pub names: Vec<String>,
    /// The exceptions, which the user has asked for.
    pub wanted: Vec<String>,
}

impl Bookkeeping {
    /// Returns a test for whether one name is left out.
    pub(super) fn matcher(&self) -> impl Fn(&str) -> bool + Send + Sync + use<> {
        let [names, wanted] = [&self.names, &self.wanted].map(|patterns| NameSet::new(patterns));
        move |name| names.contains(name) && !wanted.contains(name)
    }

    /// Whether each path, taken as relative to a root, is left out or lies in a folder that is.
    pub fn covers(&self, paths: &[PathBuf]) -> Vec<bool> {
        let is_left_out = self.matcher();
        paths
            .iter()
            .map(|path| path.iter().any(|name| is_left_out(&name.to_string_lossy())))
            .collect()
    }
}

impl Filters {
    /// Whether each path, taken as relative to a root, passes the filters.
    pub fn admit(self, paths: &[PathBuf]) -> Vec<bool> {
        let (selector, start) = Selector::of(&[], &self);
        let admit = |path: &PathBuf| selector.follow(start.clone(), path);
        paths.iter().map(|path| admit(path).is_some_and(|end| end.is_selected())).collect()
    }
}

/// Whether each path itself matches one of the patterns. A match of a parent folder does not count.
pub fn match_exactly(patterns: &[String], paths: &[PathBuf]) -> Vec<bool> {
    let patterns = Patterns::new(patterns);
    let advance = |state, name: &std::ffi::OsStr| patterns.advance(&state, &name.to_string_lossy());
    paths
        .iter()
        .map(|path| patterns.matched(&path.iter().fold(patterns.start(), advance)))
        .collect()
}

/// The compiled patterns and filters of one root.
pub struct Selector {
    /// The root's patterns and the includes. Each must be satisfied.
    required: [Patterns; 2],
    exclude: Patterns,
}

/// How far a path has matched each set of patterns. None in `required` means that the set is
/// already satisfied.
#[derive(Clone)]
pub struct Position {
    required: [Option<MatchState>; 2],
    exclude: MatchState,
}

impl Selector {
    /// None if nothing below the root can be wanted.
    pub fn new(root: &Root) -> Option<(Selector, Position)> {
        let (selector, mut start) = Selector::of(&root.patterns, &root.filters);
        let patterns = start.required[0].take();
        let mut position = selector.follow(start, &root.filter_prefix)?;
        position.required[0] = patterns;
        Some((selector, position))
    }

    fn follow(&self, from: Position, path: &Path) -> Option<Position> {
        path.iter().try_fold(from, |at, name| self.enter(&at, &name.to_string_lossy()))
    }

    fn of(patterns: &[String], filters: &Filters) -> (Selector, Position) {
        let lists = [patterns, &filters.include];
        let required = lists.map(Patterns::new);
        let exclude = Patterns::new(&filters.exclude);
        let position = Position {
            required: std::array::from_fn(|i| (!lists[i].is_empty()).then(|| required[i].start())),
            exclude: exclude.start(),
        };
        (Selector { required, exclude }, position)
    }

    /// Advances from a folder to one of its entries. Returns None if neither the entry nor anything
    /// below it can be selected.
    pub fn enter(&self, folder: &Position, name: &str) -> Option<Position> {
        let exclude = self.exclude.advance(&folder.exclude, name);
        if self.exclude.matched(&exclude) {
            return None;
        }
        let mut required = [None, None];
        for ((next, patterns), state) in
            required.iter_mut().zip(&self.required).zip(&folder.required)
        {
            let Some(state) = state else { continue };
            let state = patterns.advance(state, name);
            if !patterns.matched(&state) {
                *next = Some(patterns.may_match_below(&state).then_some(state)?);
            }
        }
        Some(Position { required, exclude })
    }
}

impl Position {
    /// True if a file here is wanted.
    pub fn is_selected(&self) -> bool {
        self.required.iter().all(Option::is_none)
    }
}

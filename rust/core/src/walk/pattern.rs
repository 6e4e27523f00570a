//! Matches paths against wildcard patterns one name at a time, so that a walk can skip folders that
//! cannot match.

use glob::Pattern;
use smallvec::SmallVec;

/// One component of a pattern, between slashes.
enum Part {
    /// `**`: any number of folders.
    Folders,
    Wildcard(Pattern),
    /// The text before and after a single star. Most patterns have this form, which is much quicker
    /// to match.
    PrefixSuffix(String, String),
    /// Text that is no valid pattern, such as one with an unclosed bracket.
    Literal(String),
    End,
}

/// Several patterns, with their parts stored one after another.
pub struct Patterns {
    parts: Vec<Part>,
    starts: Vec<usize>,
}

/// The indices of the parts that can match the next name, like the active states of an NFA.
#[derive(Clone, Default)]
pub struct MatchState(SmallVec<[usize; 8]>);

impl Patterns {
    pub fn new(patterns: &[String]) -> Patterns {
        let (mut parts, mut starts) = (Vec::new(), Vec::new());
        for pattern in patterns {
            starts.push(parts.len());
            let names = pattern.split('/').filter(|name| !matches!(*name, "" | "."));
            parts.extend(names.map(Part::parse).chain([Part::End]));
        }
        Patterns { parts, starts }
    }

    pub fn start(&self) -> MatchState {
        self.reach(self.starts.iter().copied())
    }

    pub fn advance(&self, from: &MatchState, name: &str) -> MatchState {
        self.reach(from.0.iter().filter_map(|&index| match &self.parts[index] {
            Part::Folders => Some(index),
            part => part.matches(name).then_some(index + 1),
        }))
    }

    /// True if the names so far match a whole pattern.
    pub fn matched(&self, state: &MatchState) -> bool {
        state.0.iter().any(|&index| matches!(self.parts[index], Part::End))
    }

    /// True if more names could complete a pattern.
    pub fn may_match_below(&self, state: &MatchState) -> bool {
        state.0.iter().any(|&index| !matches!(self.parts[index], Part::End))
    }

    /// Adds the parts that are reached when a `**` matches no folder at all.
    fn reach(&self, state: impl Iterator<Item = usize>) -> MatchState {
        let mut reached = SmallVec::new();
        for mut index in state {
            reached.push(index);
            while matches!(self.parts[index], Part::Folders) {
                index += 1;
                reached.push(index);
            }
        }
        reached.sort_unstable();
        reached.dedup();
        MatchState(reached)
    }
}

/// Patterns for a single name.
pub struct NameSet(Vec<(String, Part)>);

impl NameSet {
    /// Compiles patterns with `*`, `?` and `[...]`.
    pub fn new(patterns: &[String]) -> NameSet {
        // Every name of a walk is tested, and a wildcard is slow to match. So each is tried only on
        // names that end as it does.
        let ending =
            |pattern: &str| pattern.rsplit(['*', '?', ']']).next().unwrap_or_default().into();
        NameSet(patterns.iter().map(|pattern| (ending(pattern), Part::parse(pattern))).collect())
    }

    /// Whether any of the patterns matches.
    pub fn contains(&self, name: &str) -> bool {
        let last = name.as_bytes().last();
        self.0.iter().any(|(ending, part)| {
            let may_match = ending.is_empty() || ending.as_bytes().last() == last;
            may_match && name.ends_with(ending) && part.matches(name)
        })
    }
}

impl Part {
    fn matches(&self, name: &str) -> bool {
        match self {
            Part::Folders => true,
            Part::Wildcard(pattern) => pattern.matches(name),
            Part::PrefixSuffix(front, back) => {
                name.strip_prefix(front).is_some_and(|rest| rest.ends_with(back))
            }
            Part::Literal(text) => text == name,
            Part::End => false,
        }
    }

    fn parse(name: &str) -> Part {
        if name == "**" {
            return Part::Folders;
        }
        if let Some((front, back)) = name.split_once('*')
            && !format!("{front}{back}").contains(['*', '?', '['])
        {
            return Part::PrefixSuffix(front.into(), back.into());
        }
        // Within a name, a run of stars is one star, as in the shell; `glob` refuses it.
        let mut characters: Vec<char> = name.chars().collect();
        characters.dedup_by(|a, b| *a == '*' && *b == '*');
        match Pattern::new(&String::from_iter(characters)) {
            Ok(pattern) if name.contains(['*', '?', '[']) => Part::Wildcard(pattern),
            _ => Part::Literal(name.to_owned()),
        }
    }
}

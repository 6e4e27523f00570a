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
    Ends(String, String),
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
pub struct Places(SmallVec<[usize; 8]>);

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

    pub fn start(&self) -> Places {
        self.reach(self.starts.iter().copied())
    }

    pub fn advance(&self, from: &Places, name: &str) -> Places {
        self.reach(from.0.iter().filter_map(|&place| {
            match &self.parts[place] {
                Part::Folders => Some(place),
                Part::Wildcard(pattern) => pattern.matches(name).then_some(place + 1),
                Part::Ends(front, back) => name
                    .strip_prefix(front)
                    .is_some_and(|rest| rest.ends_with(back))
                    .then_some(place + 1),
                Part::Literal(text) => (text == name).then_some(place + 1),
                Part::End => None,
            }
        }))
    }

    /// True if the names so far match a whole pattern.
    pub fn matched(&self, places: &Places) -> bool {
        places.0.iter().any(|&place| matches!(self.parts[place], Part::End))
    }

    /// True if more names could complete a pattern.
    pub fn may_match_below(&self, places: &Places) -> bool {
        places.0.iter().any(|&place| !matches!(self.parts[place], Part::End))
    }

    /// Adds the parts that are reached when a `**` matches no folder at all.
    fn reach(&self, places: impl Iterator<Item = usize>) -> Places {
        let mut reached = SmallVec::new();
        for mut place in places {
            reached.push(place);
            while matches!(self.parts[place], Part::Folders) {
                place += 1;
                reached.push(place);
            }
        }
        reached.sort_unstable();
        reached.dedup();
        Places(reached)
    }
}

impl Part {
    fn parse(name: &str) -> Part {
        if name == "**" {
            return Part::Folders;
        }
        if let Some((front, back)) = name.split_once('*')
            && !format!("{front}{back}").contains(['*', '?', '['])
        {
            return Part::Ends(front.into(), back.into());
        }
        // Within a name, a run of stars is one star, as in the shell; `glob` refuses it.
        let mut letters: Vec<char> = name.chars().collect();
        letters.dedup_by(|a, b| *a == '*' && *b == '*');
        match Pattern::new(&String::from_iter(letters)) {
            Ok(pattern) if name.contains(['*', '?', '[']) => Part::Wildcard(pattern),
            _ => Part::Literal(name.to_owned()),
        }
    }
}

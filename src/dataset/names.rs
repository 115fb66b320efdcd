//! The names of folders: labels, whatever characters they hold, and lessons.

use percent_encoding::percent_decode_str;
use unicode_normalization::UnicodeNormalization;

use crate::frame::Target;
use crate::{Error, Result};

const MAX_LABEL_CHARACTERS: usize = 100;
/// The longest name that file systems take.
const MAX_NAME_BYTES: usize = 255;
/// Names that mean something else in a data set.
const RESERVED: [&str; 2] = ["index.csv", "__MACOSX"];

/// A typed label without the space around it, and with its accents in one form.
pub(crate) fn tidy_label(typed: &str) -> Result<String> {
    let label: String = typed.trim().nfc().take(MAX_LABEL_CHARACTERS + 1).collect();
    let problem = if label.chars().all(|c| c.is_whitespace() || is_invisible(c)) {
        "it is empty".into()
    } else if label.chars().count() > MAX_LABEL_CHARACTERS
        || folder_name(&label).len() > MAX_NAME_BYTES
    {
        format!("it is over {MAX_LABEL_CHARACTERS} characters, or {MAX_NAME_BYTES} bytes as a name")
    } else if label.contains(|c: char| c.is_control() || turns_text(c)) {
        format!("{label:?} holds a control character")
    } else {
        return Ok(label);
    };
    Err(Error::setting("label", problem))
}

/// Whether it changes the direction of the text that follows it.
fn turns_text(character: char) -> bool {
    matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn is_invisible(character: char) -> bool {
    matches!(character, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{2060}'..='\u{2064}' | '\u{feff}')
}

/// The label, with `%XX` for each character that Linux, FAT or a data set would act on.
pub(crate) fn folder_name(label: &str) -> String {
    let reserved = RESERVED.iter().any(|name| name.eq_ignore_ascii_case(label));
    let spell = |(at, character): (usize, char)| {
        let at_an_end = at == 0 || at + 1 == label.len();
        if "%/\\<>:\"|?*".contains(character)
            || (character == '.' && at_an_end)
            || (reserved && at == 0)
        {
            format!("%{:02X}", u32::from(character))
        } else {
            character.into()
        }
    };
    label.char_indices().map(spell).collect()
}

/// The label of a folder. A name that [`folder_name`] would not write stands as it is.
pub(crate) fn label_of(name: &str) -> String {
    let decoded = percent_decode_str(name).decode_utf8().ok();
    decoded.filter(|label| folder_name(label) == name).as_deref().unwrap_or(name).nfc().collect()
}

/// What the lesson in the folder of this name shows, if it is a lesson's name.
pub(crate) fn lesson_target(name: &str) -> Option<Target> {
    match name.split('-').collect::<Vec<_>>()[..] {
        [_, time, id] if (time.len(), id.len()) != (13, 8) => None,
        ["object", _, _] => Some(Target::Object),
        ["place", _, _] => Some(Target::Scene),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use super::*;

    proptest::proptest! {
        #[test]
        fn any_label_is_one_visible_folder_that_reads_back(typed in "[./%2Fe \\\\<é\u{301}_]{1,12}|\\PC{1,30}") {
            let Ok(label) = tidy_label(&typed) else { return Ok(()) };
            let name = folder_name(&label);
            let parts: Vec<_> = Path::new(&name).components().collect();
            assert!(matches!(parts[..], [Component::Normal(_)]) && !name.starts_with('.'));
            assert_eq!(label_of(&name), label);
        }
    }

    #[test]
    fn names_on_disk_are_fixed_and_a_persons_own_are_left_alone() {
        let written = [("../x", "%2E.%2Fx"), ("<b>", "%3Cb%3E"), ("index.csv", "%69ndex.csv")];
        for (label, name) in written.into_iter().chain([("tasse à café", "tasse à café")]) {
            assert_eq!((folder_name(label).as_str(), label_of(name).as_str()), (name, label));
        }
        for name in ["100%acrylic", "50%20mm", "what?"] {
            assert_eq!(label_of(name), name);
        }
        assert_eq!(tidy_label(" cafe\u{301}\n").unwrap(), "café");
        assert!(["\u{200b}", "a\u{202e}b", "a\tb"].iter().all(|label| tidy_label(label).is_err()));
    }
}

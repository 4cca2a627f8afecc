//! The care for users' text that the library and the command share.

/// Without the quotes and the line end that some readers of env files leave on a value.
pub fn bare(value: &str) -> &str {
    let value = value.trim();
    // A lone quote is part of the value, as at the end of a password.
    let between = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    between('"').or_else(|| between('\'')).unwrap_or(value).trim()
}

/// Characters that show as nothing, steer a terminal, break a line, or reorder the text around them.
pub fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '\u{61C}' | '\u{200B}' | '\u{200E}' | '\u{200F}' | '\u{2028}'..='\u{202E}'
                | '\u{2060}'..='\u{2069}' | '\u{FEFF}'
        )
}

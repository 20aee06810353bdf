//! Builder methods for the option structs, which callers cannot write as literals.

/// Gives each listed field a method that sets it and returns the whole.
macro_rules! setters {
    ($($method:ident: $field:ident as $type:ty,)*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $method(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )*};
}

pub(crate) use setters;

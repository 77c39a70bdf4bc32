//! The generated bindings. Only the export macros may name them.

#![allow(missing_docs, clippy::all)]

use std::marker::PhantomData;

/// False in a native test, where builders stand in for the host.
pub(crate) const IN_SANDBOX: bool = cfg!(target_arch = "wasm32");

/// Implements a kind's exported interface for the plugin `T`.
pub struct Export<T>(PhantomData<T>);

/// Begins a call: routes a panic's message to the host's log, and reads the settings.
pub fn start<S: crate::Settings>() -> Result<S, String> {
    std::panic::set_hook(Box::new(|panic| crate::host::log("panic", &panic.to_string())));
    S::load()
}

pub mod imports {
    wit_bindgen::generate!({
        path: "wit",
        inline: "package concertina:sdk; world imports {
            import concertina:plugin/host@1.0.0;
            import concertina:plugin/round@1.0.0;
            import concertina:plugin/group-documents@1.0.0;
            import concertina:plugin/outcomes@1.0.0;
            import concertina:plugin/calls@1.0.0;
        }",
        world: "concertina:sdk/imports",
        generate_all,
        generate_unused_types: true,
    });
}
pub use imports::concertina::plugin::{calls, group_documents, host, outcomes, round, types};

// Each export has a world of its own, so that a component has only the kinds that it names.
macro_rules! bind_export {
    ($module:ident, $interface:ident, $macro:literal, $world:literal, $inline:literal $(, $shared:literal)?) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                inline: $inline,
                world: $world,
                with: { $($shared: crate::abi::types,)? },
                generate_all,
                pub_export_macro: true,
                export_macro_name: $macro,
            });
        }
        pub use $module::exports::concertina::plugin::$interface;
    };
}

bind_export!(
    plugin_world,
    plugin,
    "export_plugin_world",
    "concertina:sdk-plugin/base",
    "package concertina:sdk-plugin; world base { export concertina:plugin/plugin@1.0.0; }",
    "concertina:plugin/types@1.0.0"
);
bind_export!(
    expander_world,
    expander,
    "export_expander_world",
    "concertina:sdk-expander/expander-kind",
    "package concertina:sdk-expander; world expander-kind { export concertina:plugin/expander@1.0.0; }"
);
bind_export!(
    template_world,
    template_source,
    "export_template_world",
    "concertina:sdk-template/template-kind",
    "package concertina:sdk-template; world template-kind { export concertina:plugin/template-source@1.0.0; }",
    "concertina:plugin/types@1.0.0"
);
bind_export!(
    mapper_world,
    reason_mapper,
    "export_mapper_world",
    "concertina:sdk-mapper/mapper-kind",
    "package concertina:sdk-mapper; world mapper-kind { export concertina:plugin/reason-mapper@1.0.0; }"
);
bind_export!(
    provider_world,
    provider,
    "export_provider_world",
    "concertina:sdk-provider/provider-kind",
    "package concertina:sdk-provider; world provider-kind { export concertina:plugin/provider@1.0.0; }",
    "concertina:plugin/types@1.0.0"
);

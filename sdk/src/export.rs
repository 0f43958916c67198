//! The glue between the traits and the component model.

/// Generates one world's bindings on top of the shared types.
#[cfg(target_arch = "wasm32")]
macro_rules! bindings {
    ($module:ident, $world:literal, $($interface:literal: $types:ident),*) => {
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                world: $world,
                pub_export_macro: true,
                with: { $($interface: poolwright_wit::$types),* },
            });
        }
    };
}

#[cfg(target_arch = "wasm32")]
bindings!(plan, "plan-plugin", "poolwright:plugin/common@0.2.0": common);
#[cfg(target_arch = "wasm32")]
bindings!(layout, "layout-plugin",
    "poolwright:plugin/common@0.2.0": common, "poolwright:plugin/placing@0.2.0": placing);
#[cfg(target_arch = "wasm32")]
bindings!(guard, "guard-plugin",
    "poolwright:plugin/common@0.2.0": common, "poolwright:plugin/guarding@0.2.0": guarding);
#[cfg(target_arch = "wasm32")]
bindings!(flavour, "flavour-plugin", "poolwright:plugin/common@0.2.0": common,
    "poolwright:plugin/steps@0.2.0": steps, "poolwright:plugin/bootstrap@0.2.0": bootstrap);
#[cfg(target_arch = "wasm32")]
bindings!(extension, "extension-plugin", "poolwright:plugin/common@0.2.0": common,
    "poolwright:plugin/steps@0.2.0": steps, "poolwright:plugin/bootstrap@0.2.0": bootstrap);

/// Sends a panic's message to the host, which would otherwise see only a trap.
pub fn report_panics() {
    std::panic::set_hook(Box::new(|panic| crate::log::warn(panic.to_string())));
}

/// What the export macros share.
#[doc(hidden)]
#[macro_export]
macro_rules! __export {
    ($plugin:ty, $trait:ident, $world:ident, $(
        $function:ident = $call:ident($($argument:ident: $type:ty),*) -> $answer:ty;
    )*) => {
        // Outside WebAssembly, nothing is exported and the plugin is still checked and used.
        $(const _: () = { let _ = $crate::call::$call::<$plugin>; };)*

        #[cfg(target_arch = "wasm32")]
        const _: () = {
            struct Exported;

            impl $crate::export::$world::exports::poolwright::plugin::$world::Guest for Exported {
                fn describe() -> $crate::common::Description {
                    let name = <$plugin as $crate::$trait>::NAME;
                    $crate::call::describe::<$plugin>(name, env!("CARGO_PKG_VERSION"))
                }

                $(fn $function($($argument: $type),*) -> $crate::Answer<$answer> {
                    $crate::export::report_panics();
                    $crate::call::$call::<$plugin>($(&$argument),*)
                })*
            }

            $crate::export::$world::export!(Exported with_types_in $crate::export::$world);
        };
    };
}

/// Exports a type that implements [`Plan`](crate::Plan).
#[macro_export]
macro_rules! export_plan {
    ($plugin:ty) => {
        $crate::__export! { $plugin, Plan, plan,
            plan = plan(inputs: String, inventory: $crate::common::Inventory) -> String;
        }
    };
}

/// Exports a type that implements [`Layout`](crate::Layout).
#[macro_export]
macro_rules! export_layout {
    ($plugin:ty) => {
        $crate::__export! { $plugin, Layout, layout,
            place = place(request: $crate::placing::LayoutRequest) -> Vec<$crate::placing::Placement>;
        }
    };
}

/// Exports a type that implements [`Guard`](crate::Guard).
#[macro_export]
macro_rules! export_guard {
    ($plugin:ty) => {
        $crate::__export! { $plugin, Guard, guard,
            check = check_in_detail(
                review: $crate::guarding::Review
            ) -> Vec<$crate::guard::DetailedFinding>;
        }
    };
}

/// Exports a type that implements [`Flavour`](crate::Flavour).
#[macro_export]
macro_rules! export_flavour {
    ($plugin:ty) => {
        $crate::__export! { $plugin, Flavour, flavour,
            for_cluster = for_cluster(
                cluster: $crate::bootstrap::Cluster,
                peers: Vec<$crate::bootstrap::Peer>
            ) -> $crate::bootstrap::Blueprint;
            for_machine = for_machine(
                cluster: $crate::bootstrap::Cluster,
                machine: $crate::bootstrap::Machine,
                peers: Vec<$crate::bootstrap::Peer>
            ) -> $crate::bootstrap::Recipe;
        }
    };
}

/// Exports a type that implements [`Extension`](crate::Extension).
#[macro_export]
macro_rules! export_extension {
    ($plugin:ty) => {
        $crate::__export! { $plugin, Extension, extension,
            amend_cluster = amend_cluster(
                cluster: $crate::bootstrap::Cluster,
                peers: Vec<$crate::bootstrap::Peer>,
                blueprint: $crate::bootstrap::Blueprint
            ) -> $crate::bootstrap::Blueprint;
            amend_machine = amend_machine(
                cluster: $crate::bootstrap::Cluster,
                machine: $crate::bootstrap::Machine,
                peers: Vec<$crate::bootstrap::Peer>,
                recipe: $crate::bootstrap::Recipe
            ) -> $crate::bootstrap::Recipe;
        }
    };
}

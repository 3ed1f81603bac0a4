// Work on the trees of images.
#pragma once

#include "build/feed.hpp"
#include "guest/account.hpp"
#include "sandbox/vault.hpp"
#include "store/tree_editor.hpp"

namespace cubby::build {

using Edit = std::function<void(store::TreeEditor&, store::ObjectWriter&)>;

// Stores what `change` makes of a tree. It runs on a thread of its own, so it may take long.
Task<store::Pin> edit(sandbox::Vault& vault, store::Pin tree, Edit change);
// The bytes of its files. It throws if it would take more disk than that, or is too deep.
Task<std::uint64_t> measure(sandbox::Vault& vault, store::Pin tree, std::uint64_t max_bytes);

// Lets all of the bare image show again that a sandbox needs, above all the links to the supplied files.
void settle(store::TreeEditor& files);
guest::Account account_in(store::TreeEditor& files, const std::string& user);
// An image's USER in our terms: a number that /etc/passwd lacks is in root's group.
std::string user_to_run_as(store::TreeEditor& files, const std::string& user);

}  // namespace cubby::build

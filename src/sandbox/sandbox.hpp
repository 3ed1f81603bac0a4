// A sandbox: files that last, a journal, a history, and at times a machine that runs on them.
//
// The machine is started by whatever needs it, and may end at any moment. Starting, stopping, going back and
// removing take turns, so each finds the sandbox in one state. Whoever also needs the recorder's
// turn takes that second.
#pragma once

#include <memory>
#include <optional>

#include "sandbox/activity.hpp"
#include "sandbox/doorkeeper.hpp"
#include "sandbox/file_operation.hpp"
#include "sandbox/journal.hpp"
#include "sandbox/network.hpp"
#include "sandbox/output_reader.hpp"
#include "sandbox/services.hpp"
#include "sandbox/timeline.hpp"

namespace cubby::sandbox {

enum class WithMemory : std::uint8_t { no, if_possible, yes };

class Sandbox : public std::enable_shared_from_this<Sandbox> {
 public:
  Sandbox(const Context& context, store::SandboxRecord record, Settings settings);

  const store::SandboxRecord& record() const { return record_; }
  const Settings& settings() const { return settings_; }
  image::Ground ground() const { return settings_.ground(); }
  // Those that were asked for, and the defaults.
  isolation::Limits limits() const {
    return settings_.limits.over(capabilities().defaults_from(context_.default_limits));
  }
  bool is_running() const { return live_ && live_->link->is_open(); }
  std::uint64_t out_of_memory_kills() const {
    return live_ ? live_->machine->out_of_memory_kills() + live_->link->out_of_memory_kills() : 0;
  }
  bool is_frozen() const { return is_running() && live_->freeze; }
  bool is_hibernated() const { return !live_ && record_.files.memory; }
  // Its machine went on from saved memory, or has been running all along.
  bool has_kept_processes() const { return live_ && live_->has_kept_processes; }
  const isolation::Capabilities& capabilities() const { return tier().capabilities(); }
  // Zero if it never sleeps by itself.
  Millis idle_time() const;
  // Why it is frozen or stopped, though it was to hibernate.
  const std::string& sleep_problem() const { return sleep_problem_; }
  // What its owner must hear, once: that it has woken without its processes.
  std::string take_notice() { return std::exchange(notice_, {}); }
  // The names are in the APIs.
  const char* state() const;
  Journal& journal() { return journal_; }
  const Journal& journal() const { return journal_; }

  Recorder& recorder() { return recorder_; }
  const Recorder& recorder() const { return recorder_; }
  // Its checkpoints. From `inside`, a fork does not see those that it inherits.
  Timeline timeline(bool inside = false) const { return {context_.vault, record_, ground(), inside}; }

  // Starts it for the first time, with the files of `head`, which need not be in the catalog yet.
  Task<> create(store::Checkpoint head);
  // Its settings are in the catalog, or on their way there, and each change must be too.
  void note_enrolled() { is_enrolled_ = true; }
  // Picks it up after a restart of the daemon, with its machine if that survived. One that `has_arrived` from
  // another home has no live files yet.
  Task<> recover(std::unique_ptr<isolation::Machine> survivor, store::Checkpoint head,
                 bool has_arrived = false);

  struct StartedJob {
    std::shared_ptr<Job> job;
    std::unique_ptr<OutputReader> output;  // from the first byte
    bool is_repeat = false;                // it is the job that had that key before
  };
  Task<StartedJob> start_job(Command command);
  std::unique_ptr<OutputReader> read_output(std::shared_ptr<Job> job, std::uint64_t offset) const;
  // For whoever is to use the job. If that is asleep, the sandbox wakes.
  Task<std::shared_ptr<Job>> reach_job(std::string id);
  // Ends all that the job started, whether or not the job itself still runs.
  Task<> kill_job(std::shared_ptr<Job> job);

  Task<std::unique_ptr<FileOperation>> start_file_operation(FileRequest request);
  // Runs a command that is no job, and leaves no trace. It needs a timeout. Returns why it failed, with the
  // end of its output, or else nothing.
  Task<std::string> probe(Command command);

  // Throws if its history is too large for the sandbox itself to add to.
  Task<> check_allowance();
  // Each of these returns once its checkpoint is durable.
  Task<store::Checkpoint> checkpoint(std::string label, bool with_memory = false);
  // The head, after a checkpoint if anything has changed.
  // Any memory is the moment's alone, and in no checkpoint.
  Task<Moment> save(WithMemory memory = WithMemory::no);
  // The same, for several sandboxes at one instant: it stands still from before `meet` until it has been
  // read. With `is_explicit` there is always a new checkpoint, which has the memory and is never thinned.
  using Meet = std::function<Task<>()>;
  Task<Moment> save_at_meeting(Meet meet, bool with_memory, bool is_explicit);
  // The files as they are. It makes a checkpoint only if that is automatic.
  Task<store::Pin> present();

  // The directories in /run, by their paths. No checkpoint has them, but an image may.
  Task<std::map<std::string, store::Entry>> directories_in_run();

  struct Return {
    std::optional<std::string> reference;  // nothing to undo the last change
    std::vector<std::string> paths;        // if any: only these, and the processes go on
    bool discards = false;                 // even if the present cannot be saved
    bool inside = false;
    bool keeps_state = false;
    bool is_files_only = false;  // though the checkpoint has memory
  };
  struct Returned {
    store::Checkpoint left;  // has the files as they were before
    store::Checkpoint target;
    std::optional<store::Checkpoint> undone;
  };
  Task<Returned> go_back(Return request);

  // Changes the files beneath /workspace to those of the tree that `plan` makes from the present one, and
  // records that as `checkpoint`: `always`, or if anything has changed.
  Task<store::Checkpoint> rewrite(std::function<Task<store::Pin>(Moment)> plan, store::Checkpoint checkpoint,
                                  bool always);
  // For a replay: makes those paths as they are in `tree`. Returns those that are in mounts, and so in no
  // tree.
  Task<std::vector<std::string>> take_files(store::Pin tree, std::vector<std::string> paths);
  // By folder of the host: what it will have in common with the sandbox, once it has taken the changes that
  // were last sent.
  std::map<std::string, Moment>& offers() { return offers_; }

  const Network& network() const { return network_; }
  // These take effect at once, and are durable.
  Task<> allow(NetworkSettings more);
  Task<> change_network(std::function<void(Settings&)> edit);
  Task<> revoke(std::vector<std::string> rules);
  // One of its secrets has changed.
  void refresh_network() { network_.apply(settings_, recorder_.tape()); }

  Services& services() { return services_; }
  const Services& services() const { return services_; }
  // Throws if there is none.
  const Service& service(const std::string& name) const;
  // These two return when it is ready. If it fails first they throw, and it goes on being restarted.
  Task<> add_service(Service service);
  Task<> restart_service(std::string name);
  Task<> remove_service(std::string name);
  // Throws unless it gets ready.
  Task<> await_service(Service service);
  // Null if it has never run.
  Task<std::shared_ptr<Job>> last_job_of(std::string name);
  // Starts it soon, if it has services and nobody stopped it.
  void bring_back(Millis delay);

  // Whether something listens on that port now.
  Task<bool> answers(std::uint16_t port) const;
  // Starts it if need be, and waits for the service that has that port.
  Task<std::unique_ptr<Stream>> dial(std::uint16_t port);

  // It hibernates. Where it cannot, it stops if only its services run, and otherwise freezes.
  Task<> sleep();
  // For one in a pool: returns when its services answer, and then holds its processes still.
  Task<> make_ready();
  // These two take it out of its pool. Only those settings that need no new machine may differ.
  void rename(std::string name) { record_.name = std::move(name); }
  Task<> assign(Settings settings);

  // It sleeps, or else its processes are ended, and its lease stands still. That outlasts the daemon.
  // With `only_if_due`, it goes on after all if its lease has been extended meanwhile.
  Task<> pause(bool keeps_processes, bool only_if_due = false);
  // Wakes it.
  Task<> start();
  // These two are durable.
  Task<> change_lease(std::function<void(Lease&)> edit);
  Task<> set_label(std::string name, std::string value);
  struct Usage {
    isolation::Usage machine;
    std::uint64_t disk = 0;
  };
  Task<Usage> usage() const;
  std::shared_ptr<const isolation::Machine> machine() const { return live_ ? live_->machine : nullptr; }

  // Asks its processes to end, and kills those that do not. The files stay.
  Task<> stop();
  // If it has run on that layer it stops, and whatever wakes it next fails, once, with the reason.
  void on_damage(const snapshot::LayerCache::Damage& damage);
  // Kills its processes, and refuses all further work. Then await close.
  void condemn(const std::string& reason);
  // Ends its machine for good, and hibernates it if it can. When this returns, nothing uses its directory.
  Task<> close();

 private:
  struct Live {
    std::shared_ptr<isolation::Machine> machine;
    std::shared_ptr<GuestLink> link;
    std::shared_ptr<DiskAccount> disk;
    std::unique_ptr<Doorkeeper> door;
    snapshot::LayerCache::Lease layers;
    std::unique_ptr<isolation::Freeze> freeze;  // a frozen process cannot be reaped
    Clock::time_point started = Clock::now();
    std::string ground;  // the fingerprint of the image that it started on, if that is known
    bool has_kept_processes = false;
    bool has_served = false;
    bool has_concluded = false;  // its jobs, that is
    std::string rubbish;         // a directory to delete when it is gone
  };

  enum class Cause : std::uint8_t { asked, idle, closing };
  // While it lives, the sandbox stands still at the instant of the memory in its draft.
  struct Stillness;

  std::string hostname() const {
    return settings_.recording ? settings_.recording->hostname
                               : record_.name.substr(record_.name.find('/') + 1);
  }
  std::string obstacle_to_saving() const;
  // These two do nothing unless it is recorded. The second also gives a deterministic job its terms.
  void note(replay::Entry::Kind kind, std::vector<std::string> names = {}) const;
  std::shared_ptr<replay::StepTake> begin_take(wire::Start& start, const Command& command);
  isolation::Tier& tier() const { return context_.tiers[settings_.tier()]; }
  Recorder::Options recorder_options() const;
  bool is_busy() const;
  Clock::time_point last_active() const;
  Task<> watch_idleness(std::shared_ptr<Live> live);
  Task<> doze(std::shared_ptr<Live> live);
  Task<> fall_asleep(Cause cause);
  Task<> hibernate(Cause cause);
  Task<> note_sleep(store::Hash memory, bool is_asleep);
  Task<> forget_processes(std::string reason);
  Task<> give_up_parked();
  Task<> wake_on_schedule();
  Task<std::unique_ptr<Stillness>> hold_still();
  Task<store::Pin> look_with_memory(std::uint64_t& gained, Meet meet);
  Task<Moment> save_with_memory(std::optional<store::Checkpoint> checkpoint, Meet meet = nullptr);
  Moment head_moment() const;
  // False if it had no image, or that has failed, so that the machine is a new one.
  Task<bool> resume_machine();
  Task<> boot_machine(std::string lost);
  Task<> join_links(std::function<tree::MountedRoot()> files);
  Task<> put_to_work();
  // True once the guest has told of all its jobs.
  Task<bool> take_over_guest();
  Task<> check_label_is_free(std::string label);

  // A visitor is not told what its owner must be.
  Task<std::shared_ptr<GuestLink>> wake(bool is_for_visitor = false);
  Task<std::shared_ptr<GuestLink>> wake_to_write();
  Task<> freeze();
  void let_go();
  Task<> thaw();
  Task<StartedJob> start_once(Command command);
  Task<std::shared_ptr<Job>> find_keyed(Command command);
  Task<std::shared_ptr<Job>> claim_and_start(Command command, std::unique_ptr<OutputReader>& output);
  Task<> save_state();
  Spaces::Name space() const { return {record_.owner, settings_.space}; }
  void refuse_if_condemned() const;
  void adopt_files(store::Checkpoint head, bool fresh);
  Task<isolation::MachineSpec> prepare_spec();
  Task<Recorder::Access> reach_files();
  Task<> start_machine();
  Task<> halt(bool is_asked);
  Task<> stop_machine(std::string reason);
  Task<> leave_damaged_layer(snapshot::LayerCache::Damage damage);
  void attach(std::unique_ptr<isolation::Machine> machine);
  Task<> attend(std::shared_ptr<Live> live);
  Task<> record_file_operation(std::shared_ptr<GuestTask> task, std::vector<std::string> description);
  Task<> save_before_leaving(bool discards);
  Task<> end_processes();
  // If it is given their space, the documents go back too.
  Task<> replace_files(Moment target, bool is_undo, Spaces::Hold held);
  // Returns where those paths lead.
  Task<std::vector<std::string>> write_paths(store::Pin wanted, std::vector<std::string> paths);
  std::vector<std::string> environment(const Command& command) const;
  Task<> change_settings(std::function<void(Settings&)> edit);
  Task<> resupply();
  Task<std::shared_ptr<Job>> launch_service(Service service);
  void resume_services();

  Task<> note_serving(bool is_serving);
  Task<> start_serving(Clock::time_point due);
  void watch_disk() const;
  Task<> check_disk() const;
  Task<> check_disk_after_writing(std::uint64_t overflows_before) const;
  std::string disk_reason() const;

  const Context& context_;
  store::SandboxRecord record_;
  Settings settings_;
  Recorder recorder_;
  Journal journal_;
  Network network_;
  Services services_;
  bool is_enrolled_ = false;
  Turnstile editing_;
  snapshot::LayerCache::Lease layers_;
  std::map<std::string, Moment> offers_;
  bool is_fresh_ = false;  // no machine has run on its directory
  std::shared_ptr<Live> live_;
  std::uint64_t disk_overflows_ = 0;
  Activity activity_;
  // Those of a machine that has hibernated with tasks, for the next one to go on with.
  std::shared_ptr<GuestLink> parked_link_;
  std::unique_ptr<Doorkeeper> parked_door_;
  std::string sleep_problem_;
  std::string notice_;
  bool may_hibernate_ = false;  // as it closes
  bool is_still_ = false;       // for its memory to be saved
  bool stopping_ = false;
  std::optional<std::string> condemned_;
  std::optional<std::string> bad_news_;
  std::optional<std::uint64_t> damages_before_mount_;       // once it has run on these files
  std::map<std::uint16_t, Clock::time_point> last_probes_;  // of ports for which visitors wait
  Turnstile lifecycle_;
  Condition changed_;
  TaskGroup tasks_;
};

}  // namespace cubby::sandbox

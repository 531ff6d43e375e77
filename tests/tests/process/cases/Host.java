/** Loads the library in its argument and runs its case, while the runtime collects. */
class Host {
    static native void work();

    public static void main(String[] words) throws Exception {
        System.load(words[0]);
        Thread worker = new Thread(Host::work);
        for (worker.start(); worker.isAlive(); worker.join(1)) {
            System.gc();
        }
        System.out.println("verified");
    }
}
